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
"""For each field of `Kyma`, the other fields that must be set along with it."""


def _database_url(url: str) -> str:
    """Check the URL of the broker's database. The errors never quote the URL, which may hold a password."""
    if not re.fullmatch(r"postgres(ql)?://\S*", url):
        raise ValueError("must be a URL such as postgresql://deadhead@db:5432/broker")
    if re.search(r"//[^@]*:.*@|password=", unquote(url)):
        raise ValueError("must hold no password: use databasePasswordFile or PGPASSWORD")
    return url


class Kyma(Strict):
    """Says how to reach Kyma, so that a shoot that Kyma made is deleted through Kyma."""

    broker_url: Url | None = None
    """The URL of the Kyma broker, without `/oauth`. Instances are looked up at its `/runtimes`."""
    token_url: Url | None = None
    """The URL of the OAuth2 token endpoint. With it, Deadhead calls the broker with client credentials."""
    client_id: Token | None = None
    """The OAuth2 client id for the broker."""
    client_secret_file: File | None = None
    """The path of the file with the OAuth2 client secret. By default it is read from DEADHEAD_KYMA_CLIENT_SECRET."""
    scope: Annotated[str, Field(pattern=r"\S")] = "broker:write"
    """The OAuth2 scope that Deadhead asks for."""
    lookup_token_file: File | None = None
    """The path of a file with a bearer token for the broker's `/runtimes`, where the OAuth2 token is not admitted."""
    database_url: Annotated[str, AfterValidator(_database_url)] | None = None
    """The URL of the broker's PostgreSQL database, without a password. Instances are then looked up there instead."""
    database_password_file: File | None = None
    """The path of the file with the database's password. By default the password is read from PGPASSWORD."""
    runtimes_cluster: ClusterName | None = None
    """The cluster of Kyma's control plane. With it, a shoot that has a Runtime can be deleted through its Runtime."""
    runtimes_namespace: Namespace = "kcp-system"
    """The namespace that has the Runtimes."""
    provisioner_url: Url | None = None
    """The URL of Kyma's Provisioner, with its `/graphql` path."""
    ca_file: File | None = None
    """The path of a file of further CAs to trust, for the broker, its token endpoint and the Provisioner."""
    timeout: Period = 30
    """How long each call to the broker, its database or the Provisioner may take."""

    @model_validator(mode="after")
    def _nothing_is_half_set(self) -> Self:
        for key, needed in _NEEDS.items():
            missing = [to_camel(other) for other in needed if not getattr(self, other)]
            if getattr(self, key) and missing:
                raise ValueError(f"{to_camel(key)} needs {' and '.join(missing)}")
        return self
