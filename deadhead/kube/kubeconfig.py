"""Merges kubeconfig files as kubectl does, and picks a context's cluster and user.

The `kubernetes` package's loader is not used here: it lets the last file's current context win, drops impersonation,
spends refresh tokens, writes keys to temporary files and quotes tokens in its errors.
"""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, Field, ValidationError, ValidationInfo, model_validator

from deadhead.base.documents import read_bytes, read_file
from deadhead.base.errors import InvalidInput, Transient
from deadhead.kube.objects import Obj


def _beside_the_file(path: str, info: ValidationInfo) -> str:
    return str(Path((info.context or {}).get("folder", ""), path))


def _decoded(text: str) -> str:
    try:
        return base64.b64decode("".join(text.split()), validate=True).decode("latin-1")
    except ValueError:
        raise ValueError("must be base64") from None


File = Annotated[str, AfterValidator(_beside_the_file)]
Data = Annotated[str, AfterValidator(_decoded), Field(repr=False)]
Secret = Annotated[str, Field(repr=False)]


class _Section(BaseModel, alias_generator=lambda name: name.replace("_", "-"), frozen=True, defer_build=True):
    @model_validator(mode="before")
    @classmethod
    def _blank_is_absent(cls, data: Any) -> Any:
        return (
            {key: value for key, value in data.items() if value not in (None, "")} if isinstance(data, dict) else data
        )

    def pem(self, key: str) -> bytes:
        """What `key` or `key-data` gives."""
        data, file = getattr(self, f"{key}_data"), getattr(self, key)
        try:
            return Path(file).read_bytes() if file else str(data).encode("latin-1")
        except OSError as error:
            raise Transient(f"cannot read the {key.replace('_', '-')} {file}: {error.strerror}") from None

    def _refuse_both(self, *pairs: tuple[str, str]) -> None:
        for pair in pairs:
            if all(getattr(self, key) for key in pair):
                raise ValueError(f"has both {' and '.join(pair).replace('_', '-')}")


class Server(_Section):
    server: str
    certificate_authority: File = ""
    certificate_authority_data: Data = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: Secret = ""
    disable_compression: bool = False
    extensions: list[Obj] = Field(default=[], repr=False)

    @model_validator(mode="after")
    def _one_way_to_trust(self) -> Self:
        file, data, insecure = "certificate_authority", "certificate_authority_data", "insecure_skip_tls_verify"
        self._refuse_both((file, data), (file, insecure), (data, insecure))
        return self


class Variable(_Section):
    name: str
    value: Secret = ""


class Exec(_Section):
    command: Annotated[str, AfterValidator(lambda name, info: _beside_the_file(name, info) if "/" in name else name)]
    api_version: str = Field(alias="apiVersion")
    args: list[str] = Field(default=[], repr=False)
    env: list[Variable] = []
    install_hint: str = Field("", alias="installHint")
    provide_cluster_info: bool = Field(False, alias="provideClusterInfo")
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = Field("IfAvailable", alias="interactiveMode")


class User(_Section):
    token: Secret = ""
    token_file: File = Field("", alias="tokenFile")
    username: str = ""
    password: Secret = ""
    client_certificate: File = ""
    client_certificate_data: Data = ""
    client_key: File = ""
    client_key_data: Data = ""
    exec: Exec | None = None
    auth_provider: Obj | None = Field(None, repr=False)
    as_user: str = Field("", alias="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}

    @model_validator(mode="after")
    def _is_supported(self) -> Self:
        if self.auth_provider is not None:
            raise ValueError(
                "auth-provider is not supported, since renewing its token could break kubectl's login: "
                "use an exec plugin, such as kubelogin for OIDC"
            )
        self._refuse_both(
            ("client_certificate", "client_certificate_data"), ("client_key", "client_key_data"), ("token", "username")
        )
        if self.has_certificate and not (self.client_key or self.client_key_data):
            raise ValueError("has a client-certificate and no client-key")
        if (self.as_uid or self.as_groups or self.as_user_extra) and not self.as_user:
            raise ValueError("has as-uid, as-groups or as-user-extra without `as`")
        return self

    @property
    def has_certificate(self) -> bool:
        return bool(self.client_certificate or self.client_certificate_data)


class _Context(_Section):
    cluster: str
    user: str = ""
    namespace: str = "default"


@dataclass(frozen=True)
class Context:
    name: str | None
    """None for the in-cluster account."""
    server: Server
    user: User
    namespace: str = "default"


Section = TypeVar("Section", bound=_Section)


class Kubeconfig:
    """The first file that sets the current context, or that has an entry of some name, wins."""

    def __init__(self, configs: Mapping[Path, Obj]) -> None:
        self._files, self.current = list(configs), ""
        self._entries: dict[tuple[str, str], tuple[Path, Obj]] = {}
        for file, config in configs.items():
            self.current = self.current or str(config.get("current-context") or "")
            for key, entry in _entries(file, config).items():
                self._entries.setdefault(key, (file, entry))

    @staticmethod
    def read(files: Sequence[Path]) -> "Kubeconfig":
        return Kubeconfig({file: read_config(file) for file in files})

    def all_of(self, kind: str) -> dict[str, Any]:
        """The users, clusters or contexts as they are written, by name."""
        return {name: entry.get(kind) for (its_kind, name), (_, entry) in self._entries.items() if its_kind == kind}

    def has_context(self, name: str) -> bool:
        return ("context", name) in self._entries

    def context(self, name: str | None) -> Context:
        if not (name := name or self.current):
            raise InvalidInput(f"the kubeconfig {self._files[0]} has no current-context: name one in the policy")
        chosen = self._section("context", name, _Context)
        user = self._section("user", chosen.user, User) if chosen.user else User.model_validate({})
        return Context(name, self._section("cluster", chosen.cluster, Server), user, chosen.namespace)

    def _section(self, kind: str, name: str, model: type[Section]) -> Section:
        if (kind, name) not in self._entries:
            raise InvalidInput(f"the kubeconfig {', '.join(map(str, self._files))} has no {kind} named {name:.200}")
        file, entry = self._entries[kind, name]
        place = f"cannot use the kubeconfig {file}: {kind} {name:.200}"
        # kubectl would drop it in silence, and go on as somebody else.
        if stray := sorted(entry.keys() & {field.alias for field in model.model_fields.values()} - {kind}):
            raise InvalidInput(f"{place}: {stray[0]} must be indented under `{kind}:`")
        try:
            return model.model_validate(entry.get(kind) or {}, context={"folder": file.absolute().parent})
        except ValidationError as error:
            problem = error.errors()[0]
            words = (place, ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, "))
            raise InvalidInput(": ".join(filter(None, words))) from None


def read_config(file: Path, data: bytes | None = None) -> Obj:
    """With `data`, `file` only names it in errors."""
    as_text = ("name", "namespace", "current-context")
    try:
        documents = read_file(file, as_text) if data is None else read_bytes(data, str(file), as_text)
    except InvalidInput as error:
        raise InvalidInput(f"not a valid kubeconfig: {error}") from None
    config = documents[0].value if documents else {}
    if not isinstance(config, dict) or config.get("kind") not in (None, "", "Config"):
        raise InvalidInput(f"not a valid kubeconfig: {file} must be a mapping of kind Config")
    return config


def _entries(file: Path, config: Obj) -> dict[tuple[str, str], Obj]:
    found: dict[tuple[str, str], Obj] = {}
    for kind in ("cluster", "user", "context"):
        entries = config.get(f"{kind}s") or []
        if not isinstance(entries, list) or not all(isinstance(each, dict) for each in entries):
            raise InvalidInput(f"not a valid kubeconfig: {file}: {kind}s must be a list of mappings")
        for entry in entries:
            if found.setdefault((kind, name := str(entry.get("name") or "")), entry) is not entry:
                raise InvalidInput(f"not a valid kubeconfig: {file}: two {kind}s are named {name:.200}")
    return found
