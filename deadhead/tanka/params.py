"""The `params` of `environment.apply` and `environment.prune`."""

from deadhead.schema import Digest, Strict


class ApplyParams(Strict):
    manifests: Digest


class PruneParams(Strict):
    manifests: Digest
