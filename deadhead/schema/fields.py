"""The strict base of everything that users write, its field types, and errors that name the key."""

import ast
import difflib
import inspect
import re
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    PlainSerializer,
    ValidationError,
    ValidationInfo,
    WithJsonSchema,
)
from pydantic.alias_generators import to_camel

from deadhead.base.errors import InvalidInput
from deadhead.base.text import shorten, without_credentials
from deadhead.base.times import parse_duration, parse_time
from deadhead.kube.objects import DNS_LABEL
from deadhead.kube.selectors import Selector

BATCH_SIZE = 200
CLUSTER_NAME = r"[A-Za-z0-9][-A-Za-z0-9_.]{0,252}"


class Strict(BaseModel):
    """Keys are camelCase outside and snake_case inside. Nothing is coerced, and nothing is ignored."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        serialize_by_alias=True,
        validate_by_name=True,
        extra="forbid",
        frozen=True,
        strict=True,
        defer_build=True,
    )

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        """Describes fields by their docstrings. `use_attribute_docstrings` would read the source at every start."""
        found = handler(core_schema)
        properties = handler.resolve_ref_schema(found)["properties"]
        for model in (each for each in reversed(cls.__mro__) if issubclass(each, Strict)):
            for name, text in _attribute_docstrings(model):
                properties.get(cls.model_fields[name].alias, {})["description"] = text
        return found


def _attribute_docstrings(model: type) -> Iterator[tuple[str, str]]:
    [definition] = ast.parse(textwrap.dedent(inspect.getsource(model))).body
    for pair in pairwise(ast.iter_child_nodes(definition)):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                yield name, inspect.cleandoc(text)


class StepData(BaseModel, alias_generator=to_camel, validate_by_name=True, defer_build=True):
    """What one step of a chain leaves for the next. It is stored even if the step fails, so it holds no secret."""

    def stored(self) -> dict[str, Any]:
        untouched = {name for name, value in self if not value and name not in self.model_fields_set}
        return self.model_dump(mode="json", by_alias=True, exclude=untouched)


@dataclass(frozen=True)
class _Shape(AfterValidator):
    pattern: str

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return handler(schema) | {"pattern": f"^(?:{self.pattern})$"}


def _shaped(pattern: str, what: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            shown = without_credentials(value) if "//" in value else value
            raise ValueError(f"{shown!r:.80} is not {what}")
        return value

    return _Shape(check, pattern)


def is_published(info: ValidationInfo) -> bool:
    """Whether the value is as a worker has published it, and not as a person writes it."""
    return bool(info.context and info.context.get("published"))


def _duration(value: object, info: ValidationInfo) -> object:
    return value if is_published(info) else parse_duration(value)


def _moment(value: object) -> float:
    if (found := parse_time(value)) is None or not 0 < found < 253_370_000_000:
        raise ValueError(f"{value!r:.60} is not a time, such as 2030-01-31T18:00:00Z")
    return found


def _above_zero(seconds: float) -> float:
    if seconds <= 0:
        raise ValueError("must be above zero")
    return seconds


def _selector(text: str) -> str:
    Selector.parse(text)
    return text


def _from_policy_folder(value: object, info: ValidationInfo) -> Path:
    if not isinstance(value, str | Path) or not str(value).strip():
        raise ValueError("must be the path of a file")
    return Path((info.context or {}).get("folder", "."), Path(value).expanduser())


Duration = Annotated[
    float, BeforeValidator(_duration), WithJsonSchema({"type": "string", "examples": ["90m", "1h30m"]})
]
Moment = Annotated[float, BeforeValidator(_moment), WithJsonSchema({"type": "string", "format": "date-time"})]
Period = Annotated[Duration, AfterValidator(_above_zero)]
Namespace = Annotated[str, _shaped(DNS_LABEL, "a namespace: lower-case letters, digits and hyphens")]
NamespacePattern = Annotated[str, _shaped(r"[-a-z0-9*?]{1,63}", "a namespace or a pattern such as prod-*")]
# Wider than a DNS name, since RBAC objects have names such as system:Node.
Name = Annotated[str, _shaped(r"[A-Za-z0-9][-A-Za-z0-9_.:@+=]{0,252}", "an object name")]
ClusterName = Annotated[str, _shaped(CLUSTER_NAME, "a cluster name")]
ClusterPattern = Annotated[str, _shaped(r"[A-Za-z0-9*?][-A-Za-z0-9_.*?]{0,252}", "a cluster name or a pattern")]
Kind = Annotated[str, _shaped(r"[A-Z][A-Za-z0-9]{0,62}", "a kind, such as ConfigMap")]
KindName = Annotated[
    str,
    _shaped(
        r"(?![Aa][Ll][Ll]$)[A-Za-z][-A-Za-z0-9.]{0,320}", "one kind, such as Job or jobs.batch: there is no wildcard"
    ),
]
ShortName = Annotated[
    str, _shaped(r"[A-Za-z0-9][-A-Za-z0-9_]{0,62}", "a name of up to 63 ASCII letters, digits, - and _")
]
Token = Annotated[str, _shaped(r"[!-~]{1,255}", "1 to 255 visible ASCII characters")]
Digest = Annotated[str, _shaped(r"[0-9a-f]{64}", "the SHA-256 digest of stored manifests")]
Url = Annotated[str, _shaped(r"https?://[^\s/@?#]+(/[^\s#]*)?", "an http or https URL without credentials")]
LabelSelector = Annotated[str, AfterValidator(_selector)]
# Hosts keep their files in different folders, so only the name counts when policies are compared.
File = Annotated[Path, BeforeValidator(_from_policy_folder), PlainSerializer(lambda path: path.name, when_used="json")]
Clusters = Annotated[list[ClusterPattern], Field(min_length=1)]
Namespaces = Annotated[list[NamespacePattern], Field(min_length=1)]
Mode = Literal["dry-run", "enforce"]
_UNION_MEMBERS = ("Count", "Limits")
"""Pydantic names the member of a union in an error's path."""

Model = TypeVar("Model", bound=BaseModel)


def validate(model: type[Model], data: object, source: str, **context: object) -> Model:
    """`data` as `model`, or one error that lists everything wrong with it."""
    try:
        return model.model_validate(data, by_name=False, context=context)
    except ValidationError as error:
        problems = "; ".join(_describe(model, problem) for problem in error.errors()[:20])
        raise InvalidInput(shorten(f"{source}: {problems}", 2000)) from None


def nearest(word: str, choices: list[str]) -> str:
    """The end of a message about an unknown word."""
    by_folded = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(word[:100].casefold(), by_folded, n=1)
    return f"did you mean {by_folded[close[0]]}?" if close else f"known: {', '.join(choices) or 'none'}"


def _describe(model: type[BaseModel], problem: Mapping[str, Any]) -> str:
    path = [str(part) for part in problem["loc"] if part != "[key]" and part not in _UNION_MEMBERS]
    match problem["type"]:
        case "extra_forbidden":
            message = f"unknown key ({nearest(path[-1], _keys_at(model, path[:-1]))})"
        case "missing":
            message = "is required"
        case "model_type" | "dict_type":
            message = "must be a mapping of keys to values"
        case _:
            message = problem["msg"].removeprefix("Value error, ")
    return f"{'.'.join(path)}: {message}" if path else message


def _keys_at(model: type[BaseModel], path: list[str]) -> list[str]:
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    for depth, key in enumerate(path, 1):
        if key in fields and (inner := next(_models_in(fields[key].annotation), None)):
            return _keys_at(inner, path[depth:])
    return list(fields)


def _models_in(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
