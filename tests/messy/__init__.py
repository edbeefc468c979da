"""Plants a cluster that has been lived in for years, by which `deadhead scan` is measured.

Every planted object is model-labelled with what a seasoned platform engineer would say about it, whether or not a tool
could tell. The labels are only in the returned list, and never in the cluster. What the API server makes for itself,
such as the built-in roles, has no label, except for the four Namespaces.

No controller, kubelet, add-on or cloud runs here. The package `controllers` is a stand-in for the controller manager,
the kubelet and a CSI driver, and `in_use` has stand-ins for the add-ons, in the shapes of their charts. The API server
sets `creationTimestamp`, so an object's age shows only in its status, or in Helm's record.

Start with `in_use` and `leftovers`, which say what the cluster holds. `planter` explains how they are written.
"""

from tests.helm import Helm
from tests.messy import controllers, in_use, kinds, leftovers
from tests.messy.labels import IN_USE, LEFTOVER, PART, Planted
from tests.messy.planter import Planter

__all__ = ["IN_USE", "LEFTOVER", "PART", "Planted", "plant_messy_cluster"]


def plant_messy_cluster(plane, folder, *, broken_api=False) -> list[Planted]:
    """Fill a fresh `ControlPlane` that has no controllers, and return the label of each object and Helm release.

    Helm's charts and settings go in `folder`. `broken_api` adds an APIService whose Service is gone, which makes
    discovery incomplete for every client.
    """
    planter = Planter(plane, Helm(plane, "default", folder))
    kinds.install_definitions(planter)
    in_use.plant(planter)
    leftovers.plant(planter)
    controllers.settle(planter)
    if broken_api:
        leftovers.plant_broken_api(planter)
    return planter.planted
