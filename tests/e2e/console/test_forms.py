"""The console's forms act on what was shown, and on nothing else."""

import csv
import re
from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from deadhead.base.local_secrets import flower_password
from deadhead.base.processes import wait_for
from deadhead.base.times import parse_time
from deadhead.kube.mark_keys import KEEP_UNTIL
from deadhead.kube.objects import annotations
from tests.api import TOKEN_SUFFIX, token
from tests.chains.safety.objects import references
from tests.e2e.console.accessibility import assert_usable
from tests.e2e.console.browsing import IN_TOKYO, PHONE, names_in_rows, reload_until_shown, row, submit_form
from tests.e2e.console.world import HOSTILE
from tests.holds import lift_pauses

TOKYO = ZoneInfo("Asia/Tokyo")


def exported_rows(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="Export").click()
    return list(csv.DictReader(download.value.path().read_text().splitlines()))


def open_resume_form(page):
    page.goto("./")
    page.get_by_role("link", name="Resume").click()
    expect(page.get_by_role("button", name="Resume")).to_be_visible()


def test_a_link_from_a_message_leads_through_signing_in_to_postponing(world, sign_in):
    obj = world.plant_and_wait(["linked"], "later")["linked"]
    page = sign_in("team", world.link_to("linked"), **PHONE)
    expect(page.locator(".facts")).to_contain_text("rule later gives it 2d")

    # A refused value comes back in its form, with the error beside it.
    page.get_by_role("link", name="Postpone").click()
    page.get_by_label("Or keep for").fill("99d")
    page.get_by_label("Reason").fill("a demo")
    page.get_by_role("button", name="Postpone").click()
    expect(page.get_by_label("Or keep for")).to_have_accessible_description(re.compile("at most 14d"))
    expect(page.get_by_label("Or keep for")).to_have_value("99d")
    expect(page.get_by_label("Or keep for")).to_be_focused()
    assert_usable(page)
    submit_form(page, "Postpone", fields={"Or keep for": "5d"}, expect_message="postponed until")

    assert KEEP_UNTIL in annotations(world.admin.get(obj))
    expect(page.locator(".timeline")).to_contain_text("by team: a demo")

    page.get_by_role("link", name="Postpone").click()
    submit_form(page, "Cancel the postponement", expect_message="was cancelled by team")
    assert KEEP_UNTIL not in annotations(world.admin.get(obj))


def test_ten_objects_are_kept_over_a_holiday_with_one_form_and_no_mouse(world, sign_in):
    objects = world.plant_and_wait([f"holiday-{number}" for number in range(9)], "later")
    objects |= world.plant_and_wait(["holiday-asks"], "asks")
    last_day = datetime.now(TOKYO).date() + timedelta(days=9)
    page = sign_in("team", "upcoming", **IN_TOKYO)

    page.keyboard.press("/")
    page.keyboard.type("holiday\n")
    expect(page.get_by_role("link", name="All 10")).to_be_visible()
    expect(row(page, "holiday-asks")).to_contain_text("awaiting-approval")
    page.get_by_label("Select all").focus()
    for key in ("Space", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("heading", name="Postpone 10 objects")).to_be_visible()
    expect(page.get_by_label("Keep until")).to_have_accessible_description(re.compile("Asia/Tokyo"))
    page.get_by_label("Keep until").fill(last_day.isoformat())
    page.get_by_label("Reason").press("Enter")

    expect(page.get_by_role("status")).to_contain_text("Postponed 10 objects until")
    expect(page.get_by_role("searchbox")).to_have_value("holiday")
    midnight_in_tokyo = datetime.combine(last_day + timedelta(days=1), time(), TOKYO).timestamp()
    assert {parse_time(annotations(world.admin.get(obj))[KEEP_UNTIL]) for obj in objects.values()} == {
        midnight_in_tokyo
    }


def test_several_objects_are_postponed_without_javascript(world, sign_in):
    objects = world.plant_and_wait(["plain-a", "plain-b", "plain-c"], "later")
    page = sign_in("team", "upcoming?q=plain", java_script_enabled=False)
    expect(row(page, "plain-a")).to_contain_text("UTC")

    page.get_by_role("button", name="Postpone selected").click()
    expect(page.get_by_role("status")).to_contain_text("Nothing was selected")
    for name in ("plain-a", "plain-b"):
        row(page, name).get_by_role("checkbox").check()
    page.get_by_role("button", name="Postpone selected").click()
    expect(page.get_by_text("To the end of that day, in UTC")).to_be_visible()
    submit_form(page, "Postpone", fields={"Or keep for": "1d"}, expect_message="That changes nothing for 2")

    assert [name for name, obj in objects.items() if KEEP_UNTIL in annotations(world.admin.get(obj))] == [
        "plain-a",
        "plain-b",
    ]


def test_a_form_whose_session_has_ended_comes_back_after_signing_in_and_is_not_sent(world, sign_in):
    objects = world.plant_and_wait(["halted-a", "halted-b"], "later")
    page = sign_in("team", "upcoming?q=halted")
    page.get_by_label("Select all").check()
    page.get_by_role("button", name="Postpone selected").click()
    page.get_by_label("Or keep for").fill("6d")
    page.get_by_label("Reason").fill(HOSTILE)

    page.context.clear_cookies()
    page.get_by_role("button", name="Postpone").click()
    expect(page.get_by_role("alert")).to_contain_text("Your session has ended, so the form was not sent")
    assert_usable(page)
    page.get_by_label("Token").fill("team" + TOKEN_SUFFIX)
    page.keyboard.press("Enter")

    expect(page.get_by_role("alert")).to_contain_text("has not been sent")
    expect(page.get_by_role("heading", name="Postpone 2 objects")).to_be_visible()
    expect(page.get_by_label("Or keep for")).to_have_value("6d")
    expect(page.get_by_label("Reason")).to_have_value(HOSTILE)
    world.system.rest()
    assert not any(KEEP_UNTIL in annotations(world.admin.get(obj)) for obj in objects.values())

    # Signing in anew in another tab also makes a form useless, and that loses nothing either.
    page.request.post("./sign-in", form={"token": "team" + TOKEN_SUFFIX})
    page.get_by_role("button", name="Postpone").click()
    page.get_by_role("link", name="Back to the form").click()
    submit_form(page, "Postpone", expect_message="Postponed 2 objects for 6d")
    expect(page).to_have_url(re.compile("q=halted"))


def test_a_form_does_not_reach_a_later_object_of_the_same_name(world, sign_in):
    shown = world.plant("again", "later")
    page = sign_in("admin")
    reload_until_shown(page, "upcoming", row(page, "again")).get_by_role("link", name="Postpone").click()
    expect(page.get_by_role("button", name="Postpone")).to_be_visible()

    world.admin.delete(shown)
    successor = world.plant("again", "later")
    # The worker refuses it, or else the console does, if the watcher has ended the record by then.
    page.get_by_label("Or keep for").fill("3d")
    page.get_by_role("button", name="Postpone").click()

    expect(page.get_by_role("alert")).to_contain_text(re.compile("has its name now|has gone"))
    assert KEEP_UNTIL not in annotations(world.admin.get(successor))


def test_an_object_with_no_record_shows_its_namespaces_time_and_can_be_postponed(world, sign_in):
    name = f"{world.own_namespace}-preview"
    metadata = {"name": name, "labels": {"console-of": world.own_namespace}}
    namespace = world.admin.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    inner = world.plant("inner", "unmatched", name)
    wait_for(lambda: world.record_of(namespace), "the Namespace to be judged")
    page = sign_in("admin", world.link_to("inner", name))

    expect(page.get_by_role("heading", name="Goes with its Namespace in 2d 23h")).to_be_visible()
    expect(page.get_by_role("link", name="Postpone the Namespace")).to_be_visible()
    page.get_by_role("button", name="Explain it now").click()
    page.get_by_role("link", name="Postpone", exact=True).click()
    submit_form(page, "Postpone", fields={"Or keep for": "5d"}, expect_message="inner: postponed until")

    assert KEEP_UNTIL in annotations(world.admin.get(inner))


def test_an_object_can_be_postponed_whatever_its_name(world, sign_in):
    page = sign_in("admin", "upcoming")

    row(page, "ClusterRole · default").get_by_role("link", name=HOSTILE).first.click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(HOSTILE)
    page.get_by_role("link", name="Postpone").click()
    submit_form(page, "Postpone", fields={"Or keep for": "3d"}, expect_message="postponed until")

    assert KEEP_UNTIL in annotations(world.admin.get(world.hostile_role))


def test_deletions_are_rejected_and_approved_and_then_found_exported_and_restored(world, sign_in):
    objects = {name: world.plant(name, "asks") for name in ("one", "two", "three")}
    page = sign_in("admin")
    for name in objects:
        reload_until_shown(page, "approvals", row(page, name))

    def names_left():
        return [name for name, obj in objects.items() if world.admin.get(obj)]

    # Reject one.
    row(page, "three").get_by_role("link", name="Reject").click()
    submit_form(page, "Reject the deletion", fields={"Reason": "still needed"}, expect_message="Rejected")

    # Approve the other two together. Nothing goes before that is confirmed.
    for name in ("one", "two"):
        row(page, name).get_by_role("checkbox").check()
    page.get_by_role("button", name="Approve selected").click()
    expect(page.get_by_role("listitem")).to_have_count(2)
    assert names_left() == ["one", "two", "three"]
    assert_usable(page)
    submit_form(page, "Approve the deletion", expect_message="Approved the deletion of 2 objects")
    wait_for(lambda: names_left() == ["three"], "two objects to go")

    # Lift the rejection.
    page.get_by_role("link", name="Rejected").click()
    row(page, "three", "still needed").get_by_role("link", name="Approve after all").click()
    submit_form(page, "Approve after all", expect_message="Approved")
    wait_for(lambda: not names_left(), "the third object to go")
    # An object has gone a moment before its deletion is in the history.
    world.system.rest()

    # Find one of the deletions, and export it. An apostrophe keeps a spreadsheet from running the owner's name.
    page.get_by_role("link", name="History").click()
    page.get_by_role("searchbox").fill("/two")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile("two"))
    [record] = exported_rows(page)
    assert (record["name"], record["owner"]) == ("two", "'" + HOSTILE)

    # The approver is named wherever the deletion is shown.
    expect(row(page, "two")).to_contain_text("Approved by admin")
    over_http = page.request.get("./v1/audit?name=two&verb=delete", headers=token("admin")).json()["records"]
    assert [record["approver"], over_http[0]["approver"]] == ["admin", "admin"]
    assert "approved by admin" in world.system.cli("audit", "--name=two", "--verb=delete").stdout

    row(page, "two").get_by_role("link", name="Restore").click()
    submit_form(page, "Restore", expect_message="restored from the backup")
    assert world.admin.get(objects["two"])


def test_an_export_has_what_the_form_says_in_the_readers_zone(world, sign_in):
    obj = world.plant("overnight", "now")
    wait_for(lambda: not world.admin.get(obj), "the deletion")
    world.system.rest()
    [deletion] = [record for record in world.system.audit() if record.name == "overnight" and record.verb == "delete"]
    deleted_at = datetime.fromtimestamp(parse_time(deletion.time), TOKYO)
    page = sign_in("admin", "history?verb=delete&rule=now", **IN_TOKYO)

    def names_exported(first_minute, last_minute):
        """Export a span around the deletion, without pressing Filter."""
        for label, minutes in ((re.compile("^From"), first_minute), (re.compile("^To$"), last_minute)):
            page.get_by_label(label).fill(f"{deleted_at + timedelta(minutes=minutes):%Y-%m-%dT%H:%M}")
        return [record["name"] for record in exported_rows(page)]

    # The link's rule is shown, and stays in effect.
    expect(page.get_by_label("Rule")).to_have_value("now")
    page.get_by_label("Kind").fill("cm")
    assert "overnight" in names_exported(0, 0)
    assert "overnight" not in names_exported(-60, -1)
    assert "overnight" not in names_exported(1, 60)
    assert set(names_exported(-60, 60)) == {"now", "overnight"}
    page.get_by_role("button", name="Filter").click()
    expect(page).to_have_url(re.compile("zone=Asia%2FTokyo.*kind=cm.*rule=now"))
    assert names_in_rows(page) == ["overnight", "now", "now"]

    page.get_by_label("Kind").fill("deploy")
    assert exported_rows(page) == []
    page.get_by_label("In the last").fill("a while")
    page.get_by_role("button", name="Export").click()
    expect(page.get_by_label("In the last")).to_have_accessible_description(re.compile("is not a duration"))
    expect(page.get_by_label("Kind")).to_have_value("deploy")


def test_a_form_that_someone_else_has_overtaken_does_nothing_and_shows_why(world, sign_in):
    contested = world.plant("contested", "asks")
    page = sign_in("admin")
    reload_until_shown(page, "approvals", row(page, "contested")).get_by_role("link", name="Approve").click()
    expect(page.get_by_role("button", name="Approve the deletion")).to_be_visible()
    world.system.cli("reject", "cm/contested", "-n", world.own_namespace, "--reason", "a customer is on it")

    page.get_by_label("Reason").fill("looks idle")
    page.get_by_role("button", name="Approve the deletion").click()

    expect(page.get_by_role("alert")).to_contain_text(re.compile("Nothing was done.*a customer is on it"))
    expect(page.get_by_label("Reason")).to_have_value("looks idle")
    expect(page.get_by_role("button", name="Approve after all")).to_be_visible()
    page.goto("./objects?state=rejected")
    expect(row(page, "contested")).to_contain_text("a customer is on it")
    assert world.admin.get(contested)
    world.admin.delete(contested)


class TestPausesAndBreakers:
    @pytest.fixture
    def pauses(self, world):
        """The ledger's pauses. None is left standing for the next test."""
        yield world.system.ledger.pauses
        lift_pauses(world.system.ledger)

    def test_a_pause_is_set_and_lifted_and_sending_the_form_again_lifts_no_later_pause(self, sign_in, pauses):
        page = sign_in("admin")
        page.get_by_role("link", name="Pause").click()
        page.get_by_label("For", exact=True).fill("a bit")
        page.get_by_label("Reason").fill("an incident")
        page.get_by_role("button", name="Pause").click()
        expect(page.get_by_role("alert")).to_contain_text("is not a duration")
        assert_usable(page)
        submit_form(page, "Pause", fields={"For": ""}, expect_message="Paused every cluster")
        expect(page.locator("#banners")).to_contain_text("by admin: an incident")
        open_resume_form(page)
        assert_usable(page)
        with page.expect_request(lambda request: request.method == "POST") as sent_form:
            submit_form(page, "Resume", expect_message="Lifted")

        pauses.add(None, "admin", "paused by admin: an incident")
        page.request.post(sent_form.value.url, data=sent_form.value.post_data)

        assert list(pauses.reasons()) == ["*"]

    def test_resuming_leaves_a_pause_that_was_added_after_the_form_was_shown(self, sign_in, pauses):
        pauses.add(None, "admin", "paused by admin: an incident")
        page = sign_in("admin")
        open_resume_form(page)
        pauses.add(None, "bo", "paused by bo: do not resume")

        submit_form(page, "Resume", expect_message="Lifted")

        assert [pause.by for pause in pauses.standing()] == ["bo"]

    def test_resuming_lifts_nothing_if_another_pause_has_replaced_the_one_shown(self, world, sign_in, pauses):
        pauses.add(None, "bo", "paused by bo: do not resume")
        page = sign_in("admin")
        open_resume_form(page)
        lift_pauses(world.system.ledger)
        pauses.add(None, "cy", "paused by cy: another incident")

        page.get_by_role("button", name="Resume").click()

        expect(page.get_by_role("alert")).to_contain_text(re.compile("Nothing was lifted.*another incident"))

    @pytest.mark.usefixtures("pauses")
    def test_one_cluster_is_paused_for_a_time_and_resumed(self, sign_in):
        page = sign_in("admin", "clusters")

        row(page, "default").get_by_role("link", name="Pause").click()
        submit_form(page, "Pause", fields={"For": "1h"}, expect_message="Paused cluster default until")

        row(page, "default", "paused").get_by_role("link", name="Resume").click()
        submit_form(page, "Resume", expect_message="Lifted the pause of default")

    def test_clearing_a_breaker_lets_the_held_deletion_go_on(self, world, sign_in):
        # The rule's budget is 1, so the second deletion trips its breaker.
        objects = [world.plant(name, "capped") for name in ("capped-a", "capped-b")]
        page = sign_in("admin")

        reload_until_shown(page, "", page.get_by_role("link", name="Clear")).click()
        submit_form(page, "Clear the breaker", expect_message="Opened a new window for the capped budget")

        wait_for(lambda: not any(map(world.admin.get, objects)), "the second object to go")


def test_a_job_links_to_its_tasks_in_flower_and_can_be_retried_and_cancelled(world, sign_in, browser):
    world.plant("held", "frozen")
    world.plant_held_job("held")
    page = sign_in("admin")
    job_row = page.get_by_role("row").filter(has=page.get_by_role("link", name="held"))
    reload_until_shown(page, "jobs", job_row)

    flower = browser.new_page(http_credentials={"username": "admin", "password": flower_password().value})
    tasks_url = job_row.get_by_role("link", name="Flower").get_attribute("href")
    tasks = flower.locator("#tasks-table tbody")

    def lists_the_task():
        # Flower hears of a task a moment later, and fills its table only once for each load.
        flower.goto(tasks_url, wait_until="networkidle")
        return f"{world.own_namespace}/held" in tasks.text_content()

    wait_for(lists_the_task, "Flower to list the task", timeout=60, interval=0.3)
    expect(tasks).to_contain_text(f"{world.own_namespace}/held")
    expect(tasks).not_to_contain_text(world.other_namespace)
    flower.close()

    job_row.get_by_role("link", name="Retry").click()
    expect(page.get_by_role("button", name="Retry the job")).to_be_visible()
    assert_usable(page)
    submit_form(page, "Retry the job", expect_message="Retrying job")

    reload_until_shown(page, "jobs", job_row).get_by_role("link", name="Cancel").click()
    submit_form(page, "Cancel the job", fields={"Reason": "not today"}, expect_message="Cancelled")
    expect(job_row).to_have_count(0)


def test_a_dead_letter_can_be_discarded(world, sign_in):
    world.system.send("no.such.action")
    page = sign_in("admin")

    reload_until_shown(page, "jobs", page.get_by_role("link", name="Discard")).click()

    submit_form(page, "Discard the event", expect_message="Discarded")


def test_a_restore_is_previewed_and_followed_and_what_went_along_comes_back_alone(world, sign_in):
    owning = world.plant("owning", "unmatched")
    owned = {name: world.plant(name, "unmatched") for name in ("alone", "along")}
    for obj in owned.values():
        world.admin.patch(obj, {"metadata": {"ownerReferences": references(owning)}})
    world.admin.patch(owning, {"metadata": {"labels": {"console": "now"}}})
    wait_for(lambda: not world.admin.get(owning), "the deletion")
    for obj in owned.values():
        world.admin.delete(obj)  # This plane has no garbage collector.
    world.system.rest()

    page = sign_in("admin", "history?name=alone")
    row(page, "it went with").get_by_role("link", name="Restore").click()
    submit_form(page, "Restore", expect_message="alone: restored")
    assert [name for name, obj in owned.items() if world.admin.get(obj)] == ["alone"]

    page.goto("./history?name=owning&verb=delete")
    page.get_by_role("link", name="Restore").click()
    page.get_by_role("link", name="Preview").click()
    expect(row(page, "along", "done")).to_contain_text("would be")
    expect(row(page, "alone", "kept")).to_be_visible()
    assert not world.admin.get(owning)
    assert_usable(page)

    submit_form(page, "Restore", expect_message="1 kept, 2 done")
    expect(row(page, "along", "done")).to_be_visible()
    assert world.admin.get(owned["along"])
    assert_usable(page)
    page.get_by_role("link", name="Go back").click()
    expect(page).to_have_url(re.compile("name=owning"))
