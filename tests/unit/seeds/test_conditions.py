"""Specifies how a health check changes a Seed's condition: its grace period, its timestamps and its patch."""

import pytest

from deadhead.base.times import format_time
from deadhead.features.seeds.conditions import condition_patch, grace_ends, next_condition
from deadhead.features.seeds.health import Health

NOW = 1_800_000_000
CONDITION_TYPE = "SeedSystemComponentsHealthy"
THRESHOLD = 60
NO_THRESHOLD = 0

HEALTHY = Health("True", "SystemComponentsRunning", "All system components are healthy.")
FAILING = Health("False", "foo", "it broke")
UNREADABLE = Health("Unknown", "ConditionCheckError", "failed listing")


def stored(status, age=3600, **fields):
    """Make a condition that last changed `age` seconds ago. By default it has the reason and message of `FAILING`."""
    changed_at = format_time(NOW - age)
    return {
        "type": CONDITION_TYPE,
        "status": status,
        "reason": FAILING.reason,
        "message": FAILING.message,
        "lastTransitionTime": changed_at,
        "lastUpdateTime": changed_at,
    } | fields


def seed_with(*conditions, operation_age=None, state="Succeeded"):
    """Make a Seed. With `operation_age`, its last operation reached `state` that many seconds ago."""
    operation = None
    if operation_age is not None:
        operation = {"state": state, "lastUpdateTime": format_time(NOW - operation_age)}
    return {"status": {"conditions": list(conditions), "lastOperation": operation}}


@pytest.mark.parametrize(
    ("seed", "status"),
    [
        # A healthy seed gets a grace period.
        (seed_with(stored("True")), "Progressing"),
        # The period ends a threshold after the transition, or after the last successful operation.
        (seed_with(stored("Progressing", age=30)), "Progressing"),
        (seed_with(stored("Progressing", age=THRESHOLD)), "Progressing"),
        (seed_with(stored("Progressing", age=90)), "False"),
        (seed_with(stored("Progressing", age=90), operation_age=THRESHOLD - 1), "Progressing"),
        (seed_with(stored("Progressing", age=90, reason="bar")), "False"),
        # A failed seed gets another period after a successful operation, or for a new reason.
        (seed_with(stored("False"), operation_age=THRESHOLD - 1), "Progressing"),
        (seed_with(stored("False"), operation_age=THRESHOLD + 1), "False"),
        (seed_with(stored("False"), operation_age=THRESHOLD - 1, state="Error"), "False"),
        (seed_with(stored("False", reason="bar")), "Progressing"),
        (seed_with(stored("False", age=1, message="other")), "False"),
        # A seed whose health was not known gets none.
        (seed_with(operation_age=1), "False"),
        (seed_with(stored("Unknown"), operation_age=1), "False"),
    ],
)
def test_a_failing_seed_is_progressing_during_its_grace_period(seed, status):
    assert next_condition(seed, CONDITION_TYPE, FAILING, THRESHOLD, NOW)["status"] == status


@pytest.mark.parametrize("before", [stored("True"), stored("Progressing", age=0), stored("False", reason="bar")])
def test_without_a_threshold_there_is_no_grace_period(before):
    assert next_condition(seed_with(before), CONDITION_TYPE, FAILING, NO_THRESHOLD, NOW)["status"] == "False"


@pytest.mark.parametrize(
    ("before", "health", "status"), [(stored("False"), HEALTHY, "True"), (stored("True"), UNREADABLE, "Unknown")]
)
def test_the_threshold_delays_only_a_failure(before, health, status):
    assert next_condition(seed_with(before), CONDITION_TYPE, health, THRESHOLD, NOW)["status"] == status


@pytest.mark.parametrize(
    ("before", "renewed_fields"),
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
def test_timestamps_are_renewed_and_a_patch_is_made_only_for_a_change(before, renewed_fields):
    seed = seed_with(before)

    after = next_condition(seed, CONDITION_TYPE, FAILING, NO_THRESHOLD, NOW)

    assert {field for field, value in after.items() if value == format_time(NOW)} == renewed_fields
    assert not after.get("codes")
    assert bool(condition_patch(seed, after)) == bool(renewed_fields)


def test_the_patch_has_the_other_conditions_in_order_and_ours_last():
    first = {"type": "GardenletReady"}
    last = {"type": "ExtensionsReady"}
    seed = seed_with(first, stored("True"), last)

    patch = condition_patch(seed, stored("False"))

    assert patch == {"status": {"conditions": [first, last, stored("False")]}}


def test_grace_ends_a_threshold_after_the_later_of_transition_and_success():
    progressing = stored("Progressing", age=30)

    assert grace_ends(seed_with(), progressing, THRESHOLD) == NOW - 30 + THRESHOLD
    assert grace_ends(seed_with(operation_age=10), progressing, THRESHOLD) == NOW - 10 + THRESHOLD
