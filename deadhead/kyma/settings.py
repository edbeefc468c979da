"""The `shoots.kyma` section of the policy."""

from deadhead.schema import ClusterName, Strict, Url


class Kyma(Strict):
    broker_url: Url | None = None
    provisioner_url: Url | None = None
    runtimes_cluster: ClusterName | None = None
