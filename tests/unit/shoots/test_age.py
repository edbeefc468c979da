"""When a shoot is stale, and which stage of its retirement it is in."""

import pytest

from deadhead.base.times import DAY, HOUR, format_time
from deadhead.features.shoots.stages import WARNED_AT, current_stage
from deadhead.features.shoots.staleness import judge_shoot
from deadhead.kube.mark_keys import HIBERNATED_AT
from deadhead.schema.policy.shoots import Shoots

NOW = 2_000_000_000
SETTINGS = Shoots(namespaces=["garden-dev"], max_age="24h", warn_for="2h", hibernate_for="1d")


def shoot(age, **metadata):
    return {"metadata": {"namespace": "garden-dev", "creationTimestamp": format_time(NOW - age), **metadata}}


@pytest.mark.parametrize(
    ("obj", "delete", "due"),
    [
        (shoot(DAY - 1), False, NOW + 1),
        (shoot(DAY), True, None),
        (shoot(100 * HOUR, labels={"owner.do-not-delete": "true"}), False, None),
        (shoot(100 * HOUR, labels={"owner.do-not-delete": "false"}), True, None),
        (shoot(100 * HOUR, namespace="garden-prod"), False, None),
        (shoot(0, creationTimestamp=None), False, None),
        (shoot(0, creationTimestamp="long ago"), False, None),
    ],
)
def test_a_shoot_is_stale_from_max_age_on_if_it_is_selected_and_its_age_is_known(obj, delete, due):
    verdict = judge_shoot(obj, SETTINGS, NOW)

    assert (verdict.delete, verdict.due) == (delete, due)


@pytest.mark.parametrize(
    ("seconds_ago", "expected_stage", "needs_a_patch"),
    [
        ({}, "warn", True),
        ({WARNED_AT: HOUR}, "warn", False),
        ({WARNED_AT: 2 * HOUR}, "hibernate", True),
        ({WARNED_AT: DAY, HIBERNATED_AT: DAY - 1}, "hibernate", False),
        ({WARNED_AT: 2 * DAY, HIBERNATED_AT: DAY}, None, None),
        # These annotations are older than the shoot, so they were copied from another one.
        ({WARNED_AT: 20 * DAY, HIBERNATED_AT: 19 * DAY}, "warn", True),
    ],
)
def test_each_stage_lasts_its_full_time(seconds_ago, expected_stage, needs_a_patch):
    annotations = {key: format_time(NOW - seconds) for key, seconds in seconds_ago.items()}
    spec = {"hibernation": {"enabled": HIBERNATED_AT in annotations}}
    stale_shoot = shoot(10 * DAY, annotations=annotations) | {"spec": spec}

    stage = current_stage(stale_shoot, SETTINGS, NOW)

    if expected_stage is None:
        assert stage is None
    else:
        assert (stage.name, bool(stage.patch)) == (expected_stage, needs_a_patch)


def test_a_shoot_whose_ttl_is_forever_is_never_stale():
    verdict = judge_shoot(shoot(100 * HOUR, annotations={"janitor/ttl": "forever"}), SETTINGS, NOW)

    assert (verdict.delete, verdict.deadline) == (False, None)


def test_a_warning_that_is_made_longer_during_the_hibernation_names_the_time_at_which_the_shoot_goes():
    annotations = {WARNED_AT: format_time(NOW - 36 * HOUR), HIBERNATED_AT: format_time(NOW - 12 * HOUR)}
    hibernated = shoot(10 * DAY, annotations=annotations) | {"spec": {"hibernation": {"enabled": True}}}
    settings = Shoots(namespaces=["garden-dev"], max_age="24h", warn_for="3d", hibernate_for="1d")
    stale = judge_shoot(hibernated, settings, NOW)

    deletion_at = current_stage(hibernated, stale, NOW).deletion_at

    assert current_stage(hibernated, stale, deletion_at - 1)
    assert current_stage(hibernated, stale, deletion_at) is None


def test_a_refused_early_retirement_names_the_setting_that_refuses_it():
    rules = [{"name": "strict", "maxAge": "1w", "allowEarly": False}]
    settings = Shoots.model_validate({"namespaces": ["garden-dev"], "allowEarly": True, "rules": rules})

    assert judge_shoot(shoot(HOUR), settings, NOW, early=True).reason.endswith("that rule's allowEarly is off")
    assert judge_shoot(shoot(HOUR), SETTINGS, NOW, early=True).reason.endswith("shoots.allowEarly is off")
