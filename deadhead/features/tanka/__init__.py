"""Tanka environments: their desired state, its difference from a cluster, and their orphans."""

from deadhead.features.contract import EVERY_KIND, Feature, Permission
from deadhead.features.tanka.request import prepare

FEATURE = Feature("environments", lambda _: [Permission(EVERY_KIND, ("list",), optional=True)], prepare=prepare)
