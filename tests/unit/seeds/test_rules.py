import pytest

from deadhead.base.times import format_time
from deadhead.features.seeds.conditions import condition_patch, grace_ends, next_condition
from deadhead.features.seeds.health import Health, assess

NOW = 1_800_000_000
KIND = "SeedSystemComponentsHealthy"
HEALTHY = Health("True", "SystemComponentsRunning", "All system components are healthy.")
FAILING = Health("False", "foo", "it broke")
UNREADABLE = Health("Unknown", "ConditionCheckError", "failed listing")
FINE = {"Applied": "True", "Healthy": "True", "Progressing": "False"}


def component(statuses, name="mr", observed=1, spec=None, **fields):
    conditions = [
        {"type": f"Resources{kind}", "status": status, "reason": f"{kind}Reason", "message": f"{kind} words"} | fields
        for kind, status in statuses.items()
    ]
    return {
        "kind": "ManagedResource",
        "metadata": {"namespace": "garden", "name": name, "generation": 1},
        "spec": {"class": "seed"} if spec is None else spec,
        "status": {"observedGeneration": observed, "conditions": conditions},
    }


def stored(status, age=3600, **fields):
    moment = format_time(NOW - age)
    times = {"lastTransitionTime": moment, "lastUpdateTime": moment}
    return {"type": KIND, "status": status, "reason": "foo", "message": "it broke"} | times | fields


def seed(*conditions, operation_age=None, state="Succeeded"):
    operation = operation_age and {"state": state, "lastUpdateTime": format_time(NOW - operation_age)}
    return {"status": {"conditions": list(conditions), "lastOperation": operation}}


MISSING = "ManagedResource mr is missing the following condition(s), [ResourcesHealthy ResourcesProgressing]"
OUTDATED = "observed generation of managed resource 'garden/mr' outdated (0/1)"
BOTH_FALSE = {"Healthy": "False", "Applied": "False"}


@pytest.mark.parametrize(
    ("resource", "reason", "message"),
    [
        (component({"Applied": "True"}), "MissingManagedResourceCondition", MISSING),
        (component(BOTH_FALSE), "AppliedReason", "Applied words"),
        (component(BOTH_FALSE, observed=0), "OutdatedStatus", OUTDATED),
        (component({"Applied": "True", "Healthy": "Unknown"}), "HealthyReason", "Healthy words"),
        (component(FINE | {"Progressing": "True"}), "ProgressingReason", "Progressing words"),
        (component(FINE | {"Progressing": "Unknown"}), "ProgressingReason", "Progressing words"),
        (component(FINE | {"Applied": "Unknown"}), "AppliedReason", "Applied words"),
        (component(BOTH_FALSE, observed=0, reason="ApplyFailed"), "ApplyFailed", "Applied words"),
        (component(BOTH_FALSE, reason="", message=""), "Unspecified", "No message given."),
        (component(BOTH_FALSE, spec={"class": ""}), "AppliedReason", "Applied words"),
        (component({}) | {"status": None}, "OutdatedStatus", OUTDATED),
    ],
)
def test_the_first_fault_of_the_first_failing_component_decides(resource, reason, message):
    resources = [component(FINE, "fine"), resource, component({"Healthy": "False"}, "later")]

    assert assess(resources) == Health("False", reason, message, "ManagedResource garden/mr")


@pytest.mark.parametrize(
    ("resources", "source"),
    [
        ([component(FINE)], "1 ManagedResource with a class"),
        ([component(FINE), component(BOTH_FALSE, spec={})], "1 ManagedResource with a class"),
        ([component(dict.fromkeys(FINE, "Progressing"))], "1 ManagedResource with a class"),
        ([], "0 ManagedResources with a class: is this the right cluster, and are these the right namespaces?"),
    ],
)
def test_without_a_fault_the_seed_is_healthy(resources, source):
    assert assess(resources) == Health(HEALTHY.status, HEALTHY.reason, HEALTHY.message, source)


@pytest.mark.parametrize(
    ("before", "health", "threshold", "status"),
    [
        (seed(stored("True")), FAILING, 0, "False"),
        (seed(stored("True")), FAILING, 60, "Progressing"),
        (seed(stored("Progressing", 30)), FAILING, 60, "Progressing"),
        (seed(stored("Progressing", 90)), FAILING, 60, "False"),
        (seed(stored("Progressing", 60)), FAILING, 60, "Progressing"),
        (seed(stored("Progressing", 0)), FAILING, 0, "False"),
        (seed(stored("Progressing", 90), operation_age=59), FAILING, 60, "Progressing"),
        (seed(stored("Progressing", 90, reason="bar")), FAILING, 60, "False"),
        (seed(stored("False"), operation_age=59), FAILING, 60, "Progressing"),
        (seed(stored("False"), operation_age=61), FAILING, 60, "False"),
        (seed(stored("False"), operation_age=59, state="Error"), FAILING, 60, "False"),
        (seed(stored("False", reason="bar")), FAILING, 60, "Progressing"),
        (seed(stored("False", reason="bar")), FAILING, 0, "False"),
        (seed(stored("False", 1, message="other")), FAILING, 60, "False"),
        (seed(operation_age=1), FAILING, 60, "False"),
        (seed(stored("Unknown"), operation_age=1), FAILING, 60, "False"),
        (seed(stored("False")), HEALTHY, 60, "True"),
        (seed(stored("True")), UNREADABLE, 60, "Unknown"),
    ],
)
def test_the_threshold(before, health, threshold, status):
    assert next_condition(before, KIND, health, threshold, NOW)["status"] == status


@pytest.mark.parametrize(
    ("before", "renewed"),
    [
        (stored("False"), set()),
        (stored("False", codes=[]), set()),
        (stored("Progressing"), {"lastTransitionTime"}),
        (stored("False", message="other"), {"lastUpdateTime"}),
        (stored("False", reason="bar"), {"lastUpdateTime"}),
        (stored("False", codes=["ERR_INFRA_QUOTA_EXCEEDED"]), {"lastUpdateTime"}),
        (stored("False", lastTransitionTime=None), {"lastTransitionTime"}),
        (stored("True", reason="bar"), {"lastTransitionTime", "lastUpdateTime"}),
        (stored("False", type="Another"), {"lastTransitionTime", "lastUpdateTime"}),
    ],
)
def test_timestamps_and_the_patch_follow_only_a_change(before, renewed):
    new = next_condition(seed(before), KIND, FAILING, 0, NOW)

    assert {field for field, value in new.items() if value == format_time(NOW)} == renewed
    assert not new.get("codes") and bool(condition_patch(seed(before), new)) == bool(renewed)


def test_the_patch_has_the_other_conditions_in_order_and_ours_last():
    first, last, new = {"type": "GardenletReady"}, {"type": "ExtensionsReady"}, stored("False")

    assert condition_patch(seed(first, stored("True"), last), new) == {"status": {"conditions": [first, last, new]}}


def test_grace_ends_a_threshold_after_the_later_of_transition_and_success():
    progressing = stored("Progressing", 30)

    assert grace_ends(seed(), progressing, 60) == NOW + 30
    assert grace_ends(seed(operation_age=10), progressing, 60) == NOW + 50
