"""The `applications` section."""

from deadhead.base.times import MINUTE
from deadhead.schema.fields import ClusterName, Period, Section


class Applications(Section):
    cluster: ClusterName = "default"
    sync_period: Period = 5 * MINUTE
