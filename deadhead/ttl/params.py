"""The `params` of `object.expire`."""

from deadhead.schema import Strict


class ExpireParams(Strict):
    pass
