"""The waste. Most of it lies in Namespaces that are in use, next to what `in_use` has planted there."""

from tests.messy.leftovers import access, applications, disks, namespaces, settings, traffic, workloads
from tests.messy.leftovers.traffic import plant_broken_api

__all__ = ["plant", "plant_broken_api"]


def plant(planter):
    for scene in (applications, disks, workloads, traffic, access, settings, namespaces):
        scene.plant(planter)
