"""Specifies how a seed's health follows from its ManagedResources, in Gardener's own words."""

import pytest

from deadhead.features.seeds.health import Health, assess

# These map a condition's type, without its prefix `Resources`, to its status.
ALL_FINE = {"Applied": "True", "Healthy": "True", "Progressing": "False"}
BOTH_FALSE = {"Healthy": "False", "Applied": "False"}

MISSING = "ManagedResource mr is missing the following condition(s), [ResourcesHealthy ResourcesProgressing]"
OUTDATED = "observed generation of managed resource 'garden/mr' outdated (0/1)"


def component(statuses, name="mr", observed=1, spec=None, **condition_fields):
    """Make a ManagedResource of generation 1. Each condition's reason and message name that condition."""
    conditions = [
        {"type": f"Resources{kind}", "status": status, "reason": f"{kind}Reason", "message": f"{kind} words"}
        | condition_fields
        for kind, status in statuses.items()
    ]
    return {
        "kind": "ManagedResource",
        "metadata": {"namespace": "garden", "name": name, "generation": 1},
        "spec": {"class": "seed"} if spec is None else spec,
        "status": {"observedGeneration": observed, "conditions": conditions},
    }


@pytest.mark.parametrize(
    ("failing", "reason", "message"),
    [
        (component({"Applied": "True"}), "MissingManagedResourceCondition", MISSING),
        (component(BOTH_FALSE), "AppliedReason", "Applied words"),
        (component(BOTH_FALSE, observed=0), "OutdatedStatus", OUTDATED),
        (component({"Applied": "True", "Healthy": "Unknown"}), "HealthyReason", "Healthy words"),
        (component(ALL_FINE | {"Progressing": "True"}), "ProgressingReason", "Progressing words"),
        (component(ALL_FINE | {"Progressing": "Unknown"}), "ProgressingReason", "Progressing words"),
        (component(ALL_FINE | {"Applied": "Unknown"}), "AppliedReason", "Applied words"),
        (component(BOTH_FALSE, observed=0, reason="ApplyFailed"), "ApplyFailed", "Applied words"),
        (component(BOTH_FALSE, reason="", message=""), "Unspecified", "No message given."),
        (component(BOTH_FALSE, spec={"class": ""}), "AppliedReason", "Applied words"),
        (component({}) | {"status": None}, "OutdatedStatus", OUTDATED),
    ],
)
def test_the_first_fault_of_the_first_failing_component_decides(failing, reason, message):
    components = [component(ALL_FINE, "fine"), failing, component({"Healthy": "False"}, "later")]

    assert assess(components) == Health("False", reason, message, "ManagedResource garden/mr")


@pytest.mark.parametrize(
    ("managed_resources", "source"),
    [
        ([component(ALL_FINE)], "1 ManagedResource with a class"),
        # A ManagedResource without a class is no system component.
        ([component(ALL_FINE), component(BOTH_FALSE, spec={})], "1 ManagedResource with a class"),
        # The status `Progressing` fails none of the conditions.
        ([component(dict.fromkeys(ALL_FINE, "Progressing"))], "1 ManagedResource with a class"),
        ([], "0 ManagedResources with a class: is this the right cluster, and are these the right namespaces?"),
    ],
)
def test_without_a_fault_the_seed_is_healthy(managed_resources, source):
    healthy = Health("True", "SystemComponentsRunning", "All system components are healthy.", source)

    assert assess(managed_resources) == healthy
