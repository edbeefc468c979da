"""The base model of everything that users write, its field types, and errors that name the wrong key.

Check input with `validate`, and not with pydantic's own methods. It accepts only the camelCase keys, and turns
pydantic's errors into one message. Some field types read the context that `validate` passes on:

| Key | Meaning |
|---|---|
| `folder` | The folder of the policy file, where relative paths start |
| `files` | A list to which each file is added that is read along with the policy |
| `published` | The data comes from `Policy.published`, so durations are seconds and the rule file is inlined |
"""

import ast
import difflib
import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping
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
    SerializationInfo,
    SerializerFunctionWrapHandler,
    ValidationError,
    ValidationInfo,
    WithJsonSchema,
    WrapSerializer,
)
from pydantic.alias_generators import to_camel

from deadhead.base.errors import InvalidInput
from deadhead.base.text import shorten, without_credentials
from deadhead.base.times import format_duration, parse_duration, parse_time
from deadhead.kube.objects import DNS_LABEL, LABEL_VALUE
from deadhead.kube.selectors import LABEL_KEY, Selector

BATCH_SIZE = 200
"""The most objects that one event names, and that one job deletes together."""
MAX_REASON_LENGTH = 300
"""The most characters of a person's reason that are stored."""
CLUSTER_NAME = r"[A-Za-z0-9][-A-Za-z0-9_.]{0,252}"
WITH_UNITS = {"with_units": True}
"""The `context` with which `model_dump` gives each duration as people type it, such as `2d`, and not in seconds."""

LATEST_TIME = 253_370_000_000
"""In seconds since 1970. It lies shortly before the year 9999, which is the last that Python can format."""
_MAX_PROBLEMS_SHOWN = 20
_MAX_MESSAGE_LENGTH = 2000


class Strict(BaseModel):
    """The base of every model that users write: the policy's sections, events and their `params`.

    Keys are camelCase outside and snake_case inside. No value is coerced, and no unknown key is ignored. A model's
    validator is built at its first use, so that a command pays only for the models that it needs.
    """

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
        """Describe fields by their docstrings. `use_attribute_docstrings` would read the source at every start."""
        schema = handler(core_schema)
        properties = handler.resolve_ref_schema(schema)["properties"]
        # Base classes come first, so that the docstring of a subclass wins.
        models = [base for base in reversed(cls.__mro__) if issubclass(base, Strict)]
        for model in models:
            for name, docstring in _attribute_docstrings(model):
                key = cls.model_fields[name].alias
                if key in properties:
                    properties[key]["description"] = docstring
        return schema


def _attribute_docstrings(model: type) -> Iterator[tuple[str, str]]:
    """Yield the name and the docstring of each field that has a string literal under it in the class's source."""
    [definition] = ast.parse(textwrap.dedent(inspect.getsource(model))).body
    for pair in pairwise(ast.iter_child_nodes(definition)):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                yield name, inspect.cleandoc(text)


class StepData(BaseModel, alias_generator=to_camel, validate_by_name=True, defer_build=True):
    """What one step of a chain leaves for the next. It is stored even if the step fails, so it holds no secret."""

    def stored(self) -> dict[str, Any]:
        """Dump the data for the job's record, without the empty fields that no step has set."""
        untouched = {name for name, value in self if not value and name not in self.model_fields_set}
        return self.model_dump(mode="json", by_alias=True, exclude=untouched)


@dataclass(frozen=True)
class _PatternValidator(AfterValidator):
    """Checks text with a message of our own, and still states the pattern in the JSON Schema."""

    pattern: str

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return handler(schema) | {"pattern": f"^(?:{self.pattern})$"}


def _shaped(pattern: str, expected: str) -> AfterValidator:
    """Make a validator for text that must match `pattern` as a whole. `expected` describes such text in the error."""

    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            shown = without_credentials(value) if "//" in value else value
            raise ValueError(f"{shown!r:.80} is not {expected}")
        return value

    return _PatternValidator(check, pattern)


def is_published(info: ValidationInfo) -> bool:
    """Tell whether the value is in the form in which a worker has published it, and not as a person writes it."""
    return bool(info.context and info.context.get("published"))


def _duration(value: object, info: ValidationInfo) -> object:
    return value if is_published(info) else parse_duration(value)


def _dump_duration(seconds: float, dump_as_usual: SerializerFunctionWrapHandler, info: SerializationInfo) -> Any:
    return format_duration(seconds, units=4) if info.context == WITH_UNITS else dump_as_usual(seconds)


def parse_moment(value: object) -> float:
    """Parse a time that a person has given. Raise ValueError unless it is one that can be shown again."""
    timestamp = parse_time(value)
    if timestamp is None or not 0 < timestamp < LATEST_TIME:
        raise ValueError(f"{value!r:.60} is not a time, such as 2030-01-31T18:00:00Z")
    return timestamp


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
    context = info.context or {}
    return Path(context.get("folder", "."), Path(value).expanduser())


Duration = Annotated[
    float,
    BeforeValidator(_duration),
    WrapSerializer(_dump_duration),
    WithJsonSchema({"type": "string", "examples": ["90m", "1h30m"]}),
]
"""Written with a unit, such as `90m`, and held in seconds. It may be zero."""
Moment = Annotated[float, BeforeValidator(parse_moment), WithJsonSchema({"type": "string", "format": "date-time"})]
"""Written as a time, and held in seconds since 1970."""
Period = Annotated[Duration, AfterValidator(_above_zero)]
"""A Duration that is above zero."""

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
"""A kind in any spelling that kubectl takes, such as `Job`, `jobs.batch` or `cm`."""
ShortName = Annotated[
    str, _shaped(r"[A-Za-z0-9][-A-Za-z0-9_]{0,62}", "a name of up to 63 ASCII letters, digits, - and _")
]
Token = Annotated[str, _shaped(r"[!-~]{1,255}", "1 to 255 visible ASCII characters")]
Digest = Annotated[str, _shaped(r"[0-9a-f]{64}", "the SHA-256 digest of stored manifests")]
Url = Annotated[str, _shaped(r"https?://[^\s/@?#]+(/[^\s#]*)?", "an http or https URL without credentials")]
LabelSelector = Annotated[str, AfterValidator(_selector)]
LabelKey = Annotated[str, _shaped(LABEL_KEY, "a label's key, such as tier or example.com/tier")]
Labels = dict[LabelKey, Annotated[str, _shaped(f"({LABEL_VALUE})?", "a label's value of up to 63 characters")]]
# Hosts keep their files in different folders, so only the name counts when policies are compared.
File = Annotated[Path, BeforeValidator(_from_policy_folder), PlainSerializer(lambda path: path.name, when_used="json")]
Clusters = Annotated[list[ClusterPattern], Field(min_length=1)]
Namespaces = Annotated[list[NamespacePattern], Field(min_length=1)]
Mode = Literal["dry-run", "enforce"]

_NOT_KEYS = ("[key]", "Count", "Limits")
"""What pydantic puts into an error's path beside keys: a marker for a mapping's key, and the tags of `RuleBudget`."""

Model = TypeVar("Model", bound=BaseModel)


def validate(model: type[Model], data: object, source: str, **context: object) -> Model:
    """Parse `data` as `model`, or raise one InvalidInput that starts with `source` and lists all that is wrong."""
    try:
        return model.model_validate(data, by_name=False, context=context)
    except ValidationError as error:
        problems = "; ".join(_describe(model, problem) for problem in error.errors()[:_MAX_PROBLEMS_SHOWN])
        raise InvalidInput(shorten(f"{source}: {problems}", _MAX_MESSAGE_LENGTH)) from None


def spelling_hint(word: str, choices: list[str]) -> str:
    """Word a hint about an unknown word: `did you mean X?` if a choice is close to it, or else all the choices."""
    choice_by_folded = {choice.casefold(): choice for choice in choices}
    close_matches = difflib.get_close_matches(word[:100].casefold(), choice_by_folded, n=1)
    if close_matches:
        return f"did you mean {choice_by_folded[close_matches[0]]}?"
    return f"known: {', '.join(choices) or 'none'}"


def _describe(model: type[BaseModel], problem: Mapping[str, Any]) -> str:
    """Word one of pydantic's errors as `path.to.key: what is wrong`."""
    path = [str(part) for part in problem["loc"] if part not in _NOT_KEYS]
    match problem["type"]:
        case "extra_forbidden":
            *parents, unknown_key = path
            message = f"unknown key ({spelling_hint(unknown_key, _keys_at(model, parents))})"
        case "missing":
            message = "is required"
        case "model_type" | "dict_type":
            message = "must be a mapping of keys to values"
        case _:
            message = problem["msg"].removeprefix("Value error, ")
    return f"{'.'.join(path)}: {message}" if path else message


def _keys_at(model: type[BaseModel], path: list[str]) -> list[str]:
    """List the keys that are allowed at `path`. Parts of the path that are no field, such as an index, are skipped."""
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    for depth, key in enumerate(path, start=1):
        if key not in fields:
            continue
        inner_model = next(_models_in(fields[key].annotation), None)
        if inner_model:
            return _keys_at(inner_model, path[depth:])
    return list(fields)


def _models_in(annotation: object) -> Iterator[type[BaseModel]]:
    """Yield the models in a type annotation at any depth, such as `Route` in `list[Route] | None`."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def first_blank(data: object) -> str | None:
    """Return the dotted path of the first key or list item that has no value."""
    entries: Iterable[tuple[object, object]]
    if isinstance(data, dict):
        entries = data.items()
    elif isinstance(data, list):
        entries = enumerate(data)
    else:
        return None
    for key, value in entries:
        if value is None:
            return str(key)
        if inner_path := first_blank(value):
            return f"{key}.{inner_path}"
    return None
