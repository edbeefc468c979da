"""The `params` of `snow.apply` and `snow.delete`."""

from deadhead.schema import Digest, Strict


class SnowApplyParams(Strict):
    manifests: Digest


class SnowDeleteParams(Strict):
    manifests: Digest
