"""The `discover` section: sources of clusters that come and go."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from deadhead.schema.fields import ClusterName, File, LabelSelector, Mode, Namespace, Namespaces, Strict, Token
from deadhead.schema.policy.general import Rate
from deadhead.schema.policy.section import Section


class GardenerShoots(Strict):
    cluster: ClusterName = "default"
    namespaces: Namespaces
    selector: LabelSelector | None = None


class Secrets(Strict):
    cluster: ClusterName = "default"
    namespace: Namespace
    selector: LabelSelector | None = None
    """Required, unless Argo CD's own label selects them."""
    format: Literal["kubeconfig", "argocd"] = "kubeconfig"
    key: Token | None = None
    """Where the kubeconfig is. By default `kubeconfig`, or else `value`."""
    allow: list[Literal["proxy-url", "insecure-skip-tls-verify"]] = Field(default=[])
    """What a Secret may ask for beside a server and credentials."""

    @model_validator(mode="after")
    def _fits_its_format(self) -> Self:
        if self.format == "kubeconfig" and not self.selector:
            raise ValueError("selector: is required, since whoever can write such a Secret adds a cluster")
        if self.format == "argocd" and self.key:
            raise ValueError("key: Argo CD's Secrets have keys of their own")
        return self


class Source(Section):
    gardener: GardenerShoots | None = None
    """Each shoot is the cluster SOURCE.NAMESPACE.SHOOT."""
    secrets: Secrets | None = None
    """Each Secret is the cluster SOURCE.SECRET."""
    folder: File | None = None
    """Each kubeconfig in it is the cluster SOURCE.FILESTEM."""
    mode: Mode = "dry-run"
    max_clusters: Annotated[int, Field(ge=1)] = 2000
    """The newest past this number are refused."""
    requests_per_second: Rate | None = None
    """A cap for each of its clusters."""

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if sum(each is not None for each in (self.gardener, self.secrets, self.folder)) != 1:
            raise ValueError("needs exactly one of gardener, secrets and folder")
        return self

    @property
    def hub(self) -> str | None:
        """The cluster that lists the others."""
        return listed.cluster if (listed := self.gardener or self.secrets) else None
