"""The `shoots.kyma` section of the policy."""

import re
from typing import Annotated, Self
from urllib.parse import unquote

from pydantic import AfterValidator, Field, model_validator
from pydantic.alias_generators import to_camel

from deadhead.schema.fields import ClusterName, File, Namespace, Period, Strict, Token, Url

_NEEDS = {
    "token_url": ("broker_url", "client_id"),
    "client_id": ("token_url",),
    "client_secret_file": ("token_url",),
    "lookup_token_file": ("broker_url",),
    "database_url": ("broker_url",),
    "database_password_file": ("database_url",),
}


def _database_url(url: str) -> str:
    """Its errors never quote the URL, which may hold a password."""
    if not re.fullmatch(r"postgres(ql)?://\S*", url):
        raise ValueError("must be a URL such as postgresql://deadhead@db:5432/broker")
    if re.search(r"//[^@]*:.*@|password=", unquote(url)):
        raise ValueError("must hold no password: use databasePasswordFile or PGPASSWORD")
    return url


class Kyma(Strict):
    broker_url: Url | None = None
    token_url: Url | None = None
    """Switches on OAuth2 client credentials for the broker."""
    client_id: Token | None = None
    client_secret_file: File | None = None
    """Without it, the secret is read from DEADHEAD_KYMA_CLIENT_SECRET."""
    scope: Annotated[str, Field(pattern=r"\S")] = "broker:write"
    lookup_token_file: File | None = None
    """A bearer token for the broker's /runtimes, where the OAuth2 one is not admitted."""
    database_url: Annotated[str, AfterValidator(_database_url)] | None = None
    """Look instances up in the broker's database instead of at /runtimes."""
    database_password_file: File | None = None
    runtimes_cluster: ClusterName | None = None
    runtimes_namespace: Namespace = "kcp-system"
    provisioner_url: Url | None = None
    ca_file: File | None = None
    """Authorities to trust beside the system's, for the broker, its token endpoint and the Provisioner."""
    timeout: Period = 30
    """For each call to the broker, its database or the Provisioner."""

    @model_validator(mode="after")
    def _nothing_is_half_set(self) -> Self:
        for key, needed in _NEEDS.items():
            if getattr(self, key) and (missing := [to_camel(each) for each in needed if not getattr(self, each)]):
                raise ValueError(f"{to_camel(key)} needs {' and '.join(missing)}")
        return self
