"""Owners are found and told, and a warning counts once it has reached them."""

import json
import shlex
import time
from datetime import UTC, datetime
from email import message_from_bytes, policy
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
from aiosmtpd.controller import Controller

from deadhead.base.processes import free_port, wait_for
from deadhead.base.times import HOUR, MINUTE, parse_time
from deadhead.features.shoots.stages import hibernated
from deadhead.kube.objects import EVENT, NAMESPACE
from deadhead.ledger.queue.job import State
from deadhead.sandbox.admin import in_parallel
from deadhead.sandbox.garden import plant_shoot
from deadhead.sandbox.web import Reply
from tests.proxy import status_reply
from tests.receivers import OWNERS

SHOP = {"labels": {"team": "shop"}}


def label_namespace(admin, namespace, **labels):
    admin.patch(admin.cluster.get(NAMESPACE, None, namespace), {"metadata": {"labels": labels}})


def delivered(system):
    wait_for(lambda: not system.ledger.outbox.in_use(), "the outboxes to empty")
    system.rest()


def test_the_owner_is_the_objects_or_else_its_namespaces_and_shows_everywhere(
    system, admin, namespace, hooks, rule, plant, sweep
):
    label_namespace(admin, namespace, team="platform")
    plant("a", **SHOP), plant("b", annotations={"created-by": " Ops <ops@example.test> "}), plant("c")
    routes = [
        hooks.route("shop", owners=["shop"]),
        hooks.route("shop", namespaces=["nowhere"]),
        hooks.route("here", namespaces=["test-*"], clusters=["default"]),
        hooks.route("quiet", topics=["stuck"]),
        hooks.route("elsewhere", namespaces=["prod"]),
    ]
    system.serve(rules=[rule()], owners=OWNERS, notify={"routes": routes})
    expected = {"a": "shop", "b": "Ops <ops@example.test>", "c": "platform"}

    assert {each["name"]: each["owner"] for each in system.cli("plan", "-o", "json").json["results"]} == expected
    assert {each.name: each.owner for each in sweep().results} == expected
    assert {each.name: each.owner for each in system.audit() if each.verb == "delete"} == expected
    delivered(system)
    assert {each["name"]: each["owner"] for each in hooks.notices("here")} == expected
    assert [each["name"] for each in hooks.notices("shop")] == ["a"]
    assert not hooks.messages("quiet") and not hooks.messages("elsewhere")
    assert "s3cr3t" not in system.log.read_text() + str(system.audit())


def test_a_warning_says_what_when_why_with_what_and_its_command_works(
    system, admin, namespace, hooks, rule, plant, sweep
):
    parent = plant("a", **SHOP)
    reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": "a", "uid": parent["metadata"]["uid"]}
    plant("child", ownerReferences=[reference])
    notify = {"routes": [hooks.route("shop"), hooks.route("chat", format="slack")], "consoleUrl": "https://dh.test/x/"}
    system.serve(rules=[rule(selector="team", warnFor="2h")], owners=OWNERS, notify=notify)
    sweep()

    [notice] = hooks.awaited("shop", "warned")
    assert parse_time(notice["due"]) == pytest.approx(time.time() + 2 * HOUR, abs=MINUTE)
    assert (notice["rule"], notice["dependents"]) == ("r", {"ConfigMap": 1}) and "expired" in notice["reason"]
    assert notice["link"] == f"https://dh.test/x/object?cluster=default&kind=ConfigMap&namespace={namespace}&name=a"
    [event], [chat] = admin.cluster.list(EVENT, namespace), wait_for(lambda: hooks.messages("chat"), "Slack's message")
    for text in (event["message"], chat["text"]):
        assert all(each in text for each in (notice["command"], "1 ConfigMap", "owner shop", notice["due"]))
    assert system.cli(*shlex.split(notice["command"])[1:]).status == 0
    assert "keep-until" in str(admin.get(parent)["metadata"]["annotations"])


def test_a_namespaces_warning_is_in_it(system, admin, namespace):
    label_namespace(admin, namespace, going=namespace)
    rule = {"name": "r", "kinds": ["ns"], "selector": f"going={namespace}", "after": "0s", "warnFor": "1h"}
    system.serve(rules=[rule], protect={"allowKinds": ["Namespace"]})
    system.do("object.expire", name=namespace, params={"kind": "namespace"})

    [event] = admin.cluster.list(EVENT, namespace)
    assert event["involvedObject"]["kind"] == "Namespace" and f"postpone namespace/{namespace}" in event["message"]


@pytest.mark.parametrize("status", [404, 503])
def test_an_undelivered_warning_holds_its_object_alone_and_counts_from_delivery(
    system, admin, namespace, hooks, rule, plant, sweep, later, status
):
    ours, theirs, hooks.replies["shop"] = plant("a", **SHOP), plant("b", labels={"team": "pay"}), Reply(status)
    routes = [hooks.route("shop", owners=["shop"]), hooks.route("pay", owners=["pay"]), hooks.route("all")]
    retries = {"notify.route": {"attempts": 2}}
    system.serve(rules=[rule(warnFor="1h")], owners=OWNERS, notify={"routes": routes}, retries=retries)
    sweep()
    hooks.awaited("all", "warned", 2), hooks.awaited("pay", "warned")
    later(HOUR + MINUTE)

    assert admin.get(ours) and not admin.get(theirs)
    [result] = system.cli("explain", "cm/a", "-n", namespace, "-o", "json").json["results"]
    assert result["outcome"] == "held"
    assert f"its warning has not been delivered to owner shop: the webhook answered {status}" in result["reason"]

    hooks.replies.clear()
    wait_for(lambda: later(2 * MINUTE) or hooks.notices("shop", "warned"), "a later try")
    later(50 * MINUTE)
    assert admin.get(ours)
    later(11 * MINUTE)
    assert not admin.get(ours)
    wait_for(lambda: not system.ledger.objects.get(ours["metadata"]["uid"]), "its record to go with it")


def test_an_owner_who_was_not_told_is_told_first(system, admin, hooks, rule, plant, sweep, later):
    obj = plant("a", **SHOP)
    notify = {"routes": [hooks.route(each, owners=[each]) for each in ("shop", "pay")]}
    system.serve(rules=[rule(warnFor="1h")], owners=OWNERS, notify=notify)
    sweep(), hooks.awaited("shop", "warned"), delivered(system)
    admin.patch(obj, {"metadata": {"labels": {"team": "pay"}}})
    later(HOUR + MINUTE)

    assert hooks.awaited("pay", "warned") and admin.get(obj)
    delivered(system), later(2 * MINUTE), later(HOUR)
    assert not admin.get(obj) and len(hooks.notices("pay", "warned")) == 1


def test_a_route_that_an_owner_has_just_been_given_is_warned_first(system, admin, hooks, rule, plant, sweep, later):
    obj, routes = plant("a", **SHOP), [hooks.route("all")]
    system.serve(rules=[rule(warnFor="1h")], owners=OWNERS, notify={"routes": routes})
    sweep(), hooks.awaited("all", "warned"), delivered(system)
    routes.append(hooks.route("shop", owners=["shop"]))
    system.serve(rules=[rule(warnFor="1h")], owners=OWNERS, notify={"routes": routes})
    later(HOUR + MINUTE)

    assert hooks.awaited("shop", "warned") and admin.get(obj)
    delivered(system), later(2 * MINUTE), later(HOUR)
    assert not admin.get(obj)


def test_a_dead_route_holds_only_its_owners_objects_and_its_mending_repeats_nothing(
    system, admin, hooks, rule, plant, sweep, later
):
    obj, hooks.replies["shop"] = plant("a", **SHOP), Reply(404)
    routes = [*(hooks.route(each, owners=[each]) for each in ("shop", "pay")), hooks.route("all")]
    system.serve(rules=[rule(warnFor="1h")], owners=OWNERS, notify={"routes": routes})
    sweep(), hooks.awaited("all", "warned")
    admin.patch(obj, {"metadata": {"labels": {"team": "pay"}}})
    later(HOUR + MINUTE), hooks.awaited("pay", "warned"), later(2 * MINUTE), later(HOUR)
    assert not admin.get(obj)

    routes[0] = hooks.route("mended", owners=["shop", "pay"])
    system.serve(rules=[rule(warnFor="1h")], owners=OWNERS, notify={"routes": routes})
    hooks.awaited("mended", "warned"), delivered(system)
    assert len(hooks.notices("all", "warned")) == 2 and len(hooks.notices("pay", "warned")) == 1


def test_an_object_whose_namespace_cannot_be_read_is_neither_warned_nor_deleted(
    system, admin, namespace, proxy, hooks, rule, plant, sweep, later
):
    label_namespace(admin, namespace, team="shop")
    obj, route = plant("a"), hooks.route("shop", owners=["shop"])
    proxy.intercept = lambda request: status_reply(403) if request.path.endswith(f"/namespaces/{namespace}") else None
    system.serve(via=proxy, rules=[rule(warnFor="1h")], owners=OWNERS, notify={"routes": [route]})
    sweep(), later(HOUR + MINUTE)

    [result] = sweep().results
    assert admin.get(obj) and (result.outcome, result.cause) == ("blocked", "forbidden:namespaces")
    proxy.intercept = lambda _: None
    later(11 * MINUTE), hooks.awaited("shop", "warned")
    assert admin.get(obj)
    later(HOUR + MINUTE)
    assert not admin.get(obj)


def test_a_shoot_is_not_hibernated_before_its_owner_has_been_warned(system, admin, namespace, hooks, later):
    shoot, hooks.replies["shop"] = plant_shoot(admin, namespace, "dev", **SHOP), Reply(410)
    shoots = {"namespaces": [namespace], "maxAge": "1ms", "warnFor": "1h", "hibernateFor": "1h"}
    system.serve(shoots=shoots, owners=OWNERS, notify={"routes": [hooks.route("shop", owners=["shop"])]})
    system.do("shoot.retire")
    wait_for(lambda: hooks.calls, "a first try"), later(3 * HOUR)
    assert not hibernated(admin.get(shoot))

    mended = hooks.route("mended", owners=["shop"], topics=["warned", "hibernated"])
    system.serve(shoots=shoots, owners=OWNERS, notify={"routes": [mended]})
    [notice] = hooks.awaited("mended", "warned")
    assert notice["command"].startswith(f"deadhead postpone shoot/dev -n {namespace}")
    delivered(system), later(2 * MINUTE)
    assert not hibernated(admin.get(shoot))
    later(HOUR)
    assert hibernated(admin.get(shoot)) and hooks.awaited("mended", "hibernated")


def test_messages_are_gathered_and_paced_across_workers_and_name_every_warning(system, hooks, rule, plant, sweep):
    in_parallel(lambda number: plant(f"m{number}", **SHOP), range(70))
    arrivals, answer = [], hooks._server.answer
    hooks._server.answer = lambda call: arrivals.append(time.monotonic()) or answer(call)
    route = hooks.route("shop", perMinute=30)
    system.serve(rules=[rule(warnFor="1h")], owners=OWNERS, notify={"routes": [route]})
    system.worker()
    began = time.monotonic()
    sweep()

    assert len({each["name"] for each in hooks.awaited("shop", "warned", 70)}) == 70
    # A busy machine can only make a message later.
    assert len(arrivals) == 4 and all(moment - began >= 2 * number for number, moment in enumerate(arrivals))


def test_a_repeated_message_is_the_same_and_a_dry_run_sends_none(system, hooks, rule, plant, sweep):
    plant("a")
    system.serve("dry-run", rules=[rule()], notify={"routes": [hooks.route("all")]})
    sweep()
    assert not system.ledger.outbox.in_use()

    hooks.replies["all"] = Reply(429)
    system.serve(rules=[rule()], notify={"routes": [hooks.route("all")]})
    sweep(), wait_for(lambda: hooks.calls, "a first try"), hooks.replies.clear()
    hooks.awaited("all", "deleted")
    assert len(hooks.calls) > 1 and len({each.body for each in hooks.calls}) == 1


def test_mail_goes_through_apprise_and_a_clusters_text_stays_text(system, tmp_path, rule, plant, sweep):
    mails = []

    async def take(_server, _session, envelope):
        mails.append(envelope)
        return "250 OK"

    server = Controller(SimpleNamespace(handle_DATA=take), "127.0.0.1", free_port(), server_hostname="localhost")
    server.start()
    try:
        plant("a", annotations={"created-by": "<b>@all</b> [x](y)\r\nBcc: thief@example.test"})
        (tmp_path / "mail").write_text(f"mailto://127.0.0.1:{server.port}?from=dh@example.test&to=shop@example.test")
        system.serve(
            rules=[rule(warnFor="1h")], owners=OWNERS, notify={"routes": [{"urlFile": "mail", "format": "apprise"}]}
        )
        sweep()
        [mail] = wait_for(lambda: mails, "a mail")
    finally:
        server.stop()

    message = message_from_bytes(mail.content, policy=policy.default)
    text = "".join(part.get_content() for part in message.walk() if not part.is_multipart())
    assert mail.rcpt_tos == ["shop@example.test"] and message["Subject"] == "Deadhead on default: 1 warned"
    assert "deadhead postpone configmap/a" in text and not any(each in text for each in ("<b>", "@all", "](y)"))


def test_the_digest_goes_once_a_day_with_what_each_route_covers(system, hooks, rule, plant, sweep, later):
    plant("a", **SHOP), plant("b", labels={"team": "pay"})
    zone = f"Etc/GMT{datetime.now(UTC).hour - 12:+}"  # Where it is noon, so that the test stays within a day.
    at = datetime.fromtimestamp(time.time() + 2 * HOUR, ZoneInfo(zone)).strftime("%H:%M")
    routes = [hooks.route(name, owners=[name], topics=["digest"]) for name in ("shop", "idle")]
    routes.append(hooks.route("all", topics=["digest"], format="slack"))
    system.serve(rules=[rule()], owners=OWNERS, notify={"routes": routes, "digest": {"at": at, "timezone": zone}})
    system.worker(), sweep(), later(HOUR)
    assert not hooks.calls

    later(HOUR + MINUTE)
    assert hooks.awaited("shop", "digest")[0]["reason"] == "The last day: 1 deleted"
    delivered(system), later(10 * MINUTE), delivered(system)
    [message] = hooks.messages("all")
    assert message["text"].splitlines()[1:] == [
        "The last day: 2 deleted",
        "owner pay: 1 deleted",
        "owner shop: 1 deleted",
    ]
    assert len(hooks.calls) == 2 and "pay" not in json.dumps(hooks.messages("shop"))
    assert not list(system.ledger.jobs.having(State.PARKED))
