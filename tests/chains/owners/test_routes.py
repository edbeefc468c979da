"""Owners are found and told, and a warning counts only once it has reached them."""

import email
import email.policy
import json
import shlex
import time
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from deadhead.base.processes import wait_for
from deadhead.base.times import HOUR, MINUTE, parse_time
from deadhead.features.shoots.stages import is_hibernated
from deadhead.kube.objects import EVENT, NAMESPACE
from deadhead.ledger.queue.job import State
from deadhead.sandbox.admin import in_parallel
from deadhead.sandbox.garden import plant_shoot
from deadhead.sandbox.web import Reply
from producers.api.callers import Grant
from tests.message_services import MailServer
from tests.proxy import status_reply
from tests.receivers import OWNERS

SHOP = {"team": "shop"}
PAY = {"team": "pay"}
NEXT_LOOK = 2 * MINUTE
"""Within this time, an object that waits for its warning to be delivered is looked at again."""


def label_namespace(admin, namespace, **labels):
    admin.patch(admin.cluster.get(NAMESPACE, None, namespace), {"metadata": {"labels": labels}})


def wait_for_deliveries(system):
    wait_for(lambda: not system.ledger.outbox.in_use(), "the outboxes to empty")
    system.rest()


def owners_route(hooks, owner):
    """Return a route that takes one owner's notices to the webhook of the same name."""
    return hooks.route(owner, owners=[owner])


class TestWhoIsTold:
    def test_the_owner_is_the_objects_or_else_its_namespaces_and_shows_everywhere(
        self, system, admin, namespace, hooks, rule, plant, sweep
    ):
        label_namespace(admin, namespace, team="platform")
        plant("a", labels=SHOP)
        plant("b", annotations={"created-by": " Ops <ops@example.test> "})
        plant("c")
        routes = [
            hooks.route("shop", owners=["shop"]),
            hooks.route("shop", namespaces=["nowhere"]),
            hooks.route("here", namespaces=["test-*"], clusters=["default"]),
            hooks.route("quiet", topics=["stuck"]),
            hooks.route("elsewhere", namespaces=["prod"]),
        ]
        system.serve(rules=[rule()], owners=OWNERS, notify={"routes": routes})
        owner_by_name = {"a": "shop", "b": "Ops <ops@example.test>", "c": "platform"}

        planned = system.cli("plan", "-o", "json").json["results"]
        assert {result["name"]: result["owner"] for result in planned} == owner_by_name
        assert {result.name: result.owner for result in sweep().results} == owner_by_name
        assert {record.name: record.owner for record in system.audit() if record.verb == "delete"} == owner_by_name

        wait_for_deliveries(system)
        assert {notice["name"]: notice["owner"] for notice in hooks.notices("here")} == owner_by_name
        assert [notice["name"] for notice in hooks.notices("shop")] == ["a"]
        assert not hooks.messages("quiet")
        assert not hooks.messages("elsewhere")
        # Each webhook's URL ends with this secret.
        assert "s3cr3t" not in system.log.read_text() + str(system.audit())

    def test_an_object_whose_namespace_cannot_be_read_is_neither_warned_nor_deleted(
        self, system, admin, namespace, proxy, hooks, rule, plant, sweep, later
    ):
        # Only the Namespace names the owner.
        label_namespace(admin, namespace, team="shop")
        obj = plant("a")

        def forbid_the_namespace(request):
            return status_reply(403) if request.path.endswith(f"/namespaces/{namespace}") else None

        proxy.intercept = forbid_the_namespace
        notify = {"routes": [owners_route(hooks, "shop")]}
        system.serve(via=proxy, rules=[rule(warnFor="1h")], owners=OWNERS, notify=notify)
        sweep()
        later(HOUR + MINUTE)

        [result] = sweep().results
        assert (result.outcome, result.cause) == ("blocked", "forbidden:namespaces")
        assert admin.get(obj)

        proxy.intercept = lambda _: None
        later(11 * MINUTE)  # By then a blocked object has been looked at again.
        hooks.awaited("shop", "warned")
        assert admin.get(obj)
        later(HOUR + MINUTE)
        assert not admin.get(obj)


class TestWhatAWarningSays:
    def test_it_says_when_why_and_with_what_and_its_command_works(
        self, system, admin, namespace, hooks, rule, plant, sweep
    ):
        parent = plant("a", labels=SHOP)
        reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": "a", "uid": parent["metadata"]["uid"]}
        plant("child", ownerReferences=[reference])
        routes = [hooks.route("shop"), hooks.route("chat", format="slack")]
        notify = {"routes": routes, "consoleUrl": "https://dh.test/x/"}
        system.serve(rules=[rule(selector="team", warnFor="2h")], owners=OWNERS, notify=notify)

        sweep()

        [notice] = hooks.awaited("shop", "warned")
        assert parse_time(notice["due"]) == pytest.approx(time.time() + 2 * HOUR, abs=MINUTE)
        assert (notice["rule"], notice["dependents"]) == ("r", {"ConfigMap": 1})
        assert "expired" in notice["reason"]
        assert notice["link"] == f"https://dh.test/x/object?cluster=default&kind=ConfigMap&namespace={namespace}&name=a"

        [kubernetes_event] = admin.cluster.list(EVENT, namespace)
        [chat_message] = wait_for(lambda: hooks.messages("chat"), "Slack's message")
        for text in (kubernetes_event["message"], chat_message["text"]):
            for phrase in (notice["command"], "1 ConfigMap", "owner shop", notice["due"]):
                assert phrase in text

        _program, *arguments = shlex.split(notice["command"])
        assert system.cli(*arguments).status == 0
        assert "keep-until" in str(admin.get(parent)["metadata"]["annotations"])

    def test_the_kubernetes_event_about_a_namespace_is_in_that_namespace(self, system, admin, namespace):
        label_namespace(admin, namespace, going=namespace)
        rule = {"name": "r", "kinds": ["ns"], "selector": f"going={namespace}", "after": "0s", "warnFor": "1h"}
        system.serve(rules=[rule], protect={"allowKinds": ["Namespace"]})

        system.do("object.expire", name=namespace, params={"kind": "namespace"})

        [event] = admin.cluster.list(EVENT, namespace)
        assert event["involvedObject"]["kind"] == "Namespace"
        assert f"postpone namespace/{namespace}" in event["message"]


class TestAWarningCountsFromItsDelivery:
    @pytest.fixture
    def serve_with_routes(self, system, rule):
        """Start a worker whose rule deletes an object once its owner has been warned for an hour."""

        def serve_with_routes(routes, **sections):
            system.serve(rules=[rule(warnFor="1h")], owners=OWNERS, notify={"routes": routes}, **sections)

        return serve_with_routes

    @pytest.mark.parametrize("status", [404, 503])
    def test_an_undelivered_warning_holds_its_own_object_and_no_other(
        self, system, admin, namespace, hooks, plant, sweep, later, serve_with_routes, status
    ):
        shops_object = plant("a", labels=SHOP)
        pays_object = plant("b", labels=PAY)
        hooks.replies["shop"] = Reply(status)
        routes = [owners_route(hooks, "shop"), owners_route(hooks, "pay"), hooks.route("all")]
        serve_with_routes(routes, retries={"notify.route": {"attempts": 2}})
        sweep()
        hooks.awaited("all", "warned", 2)
        hooks.awaited("pay", "warned")
        later(HOUR + MINUTE)

        assert admin.get(shops_object)
        assert not admin.get(pays_object)
        [result] = system.cli("explain", "cm/a", "-n", namespace, "-o", "json").json["results"]
        assert result["outcome"] == "held"
        assert f"its warning has not been delivered to owner shop: the webhook answered {status}" in result["reason"]

        def is_delivered_a_little_later():
            later(2 * MINUTE)
            return hooks.notices("shop", "warned")

        # Once the webhook is mended, the owner gets the whole hour.
        hooks.replies.clear()
        wait_for(is_delivered_a_little_later, "a later try")
        later(50 * MINUTE)
        assert admin.get(shops_object)
        later(11 * MINUTE)
        assert not admin.get(shops_object)
        uid = shops_object["metadata"]["uid"]
        wait_for(lambda: not system.ledger.objects.get(uid), "the record to go with its object")

    def test_a_new_owner_is_warned_first(self, system, admin, hooks, plant, sweep, later, serve_with_routes):
        obj = plant("a", labels=SHOP)
        serve_with_routes([owners_route(hooks, "shop"), owners_route(hooks, "pay")])
        sweep()
        hooks.awaited("shop", "warned")
        wait_for_deliveries(system)

        admin.patch(obj, {"metadata": {"labels": PAY}})
        later(HOUR + MINUTE)

        hooks.awaited("pay", "warned")
        assert admin.get(obj)
        wait_for_deliveries(system)
        later(NEXT_LOOK)
        later(HOUR)
        assert not admin.get(obj)
        assert len(hooks.notices("pay", "warned")) == 1

    def test_a_route_that_an_owner_has_just_been_given_is_warned_first(
        self, system, admin, hooks, plant, sweep, later, serve_with_routes
    ):
        obj = plant("a", labels=SHOP)
        catch_all = hooks.route("all")
        serve_with_routes([catch_all])
        sweep()
        hooks.awaited("all", "warned")
        wait_for_deliveries(system)

        serve_with_routes([catch_all, owners_route(hooks, "shop")])
        later(HOUR + MINUTE)

        hooks.awaited("shop", "warned")
        assert admin.get(obj)
        wait_for_deliveries(system)
        later(NEXT_LOOK)
        later(HOUR)
        assert not admin.get(obj)

    def test_a_dead_route_holds_only_its_owners_objects_and_its_mending_repeats_nothing(
        self, system, admin, hooks, plant, sweep, later, serve_with_routes
    ):
        obj = plant("a", labels=SHOP)
        hooks.replies["shop"] = Reply(404)
        working_routes = [owners_route(hooks, "pay"), hooks.route("all")]
        serve_with_routes([owners_route(hooks, "shop"), *working_routes])
        sweep()
        hooks.awaited("all", "warned")

        # The object passes to an owner whose route works, and so is no longer held by the dead route.
        admin.patch(obj, {"metadata": {"labels": PAY}})
        later(HOUR + MINUTE)
        hooks.awaited("pay", "warned")
        later(NEXT_LOOK)
        later(HOUR)
        assert not admin.get(obj)

        serve_with_routes([hooks.route("mended", owners=["shop", "pay"]), *working_routes])
        hooks.awaited("mended", "warned")
        wait_for_deliveries(system)
        assert len(hooks.notices("all", "warned")) == 2  # One warning for each owner.
        assert len(hooks.notices("pay", "warned")) == 1

    def test_a_shoot_is_not_hibernated_before_its_owner_has_been_warned(self, system, admin, namespace, hooks, later):
        shoot = plant_shoot(admin, namespace, "dev", labels=SHOP)
        hooks.replies["shop"] = Reply(410)
        shoots = {"namespaces": [namespace], "maxAge": "1ms", "warnFor": "1h", "hibernateFor": "1h"}
        system.serve(shoots=shoots, owners=OWNERS, notify={"routes": [owners_route(hooks, "shop")]})
        system.do("shoot.retire")
        wait_for(lambda: hooks.refused, "a first try")
        later(3 * HOUR)
        assert not is_hibernated(admin.get(shoot))

        mended = hooks.route("mended", owners=["shop"], topics=["warned", "hibernated"])
        system.serve(shoots=shoots, owners=OWNERS, notify={"routes": [mended]})
        [notice] = hooks.awaited("mended", "warned")
        assert notice["command"].startswith(f"deadhead postpone shoot/dev -n {namespace}")
        wait_for_deliveries(system)
        later(NEXT_LOOK)
        assert not is_hibernated(admin.get(shoot))

        later(HOUR)
        assert is_hibernated(admin.get(shoot))
        hooks.awaited("mended", "hibernated")


class TestMessages:
    def test_they_are_gathered_and_paced_across_workers_and_name_every_warning(self, system, hooks, rule, plant, sweep):
        in_parallel(lambda number: plant(f"m{number}", labels=SHOP), range(70))
        seconds_between_messages = 2
        route = hooks.route("shop", perMinute=60 // seconds_between_messages)
        system.serve(rules=[rule(warnFor="1h")], owners=OWNERS, notify={"routes": [route]})
        system.worker()
        began = time.monotonic()

        sweep()

        assert len({notice["name"] for notice in hooks.awaited("shop", "warned", 70)}) == 70
        assert len(hooks.arrival_times) == 4  # A message lists at most 20 objects.
        # Only the earliest time of each message is checked, since a busy machine can only make a message later.
        for number, arrival_time in enumerate(hooks.arrival_times):
            assert arrival_time - began >= number * seconds_between_messages

    def test_one_is_audited_under_no_action(self, system, hooks, rule, plant, sweep):
        plant("a")
        system.serve(rules=[rule()], notify={"routes": [hooks.route("all")]})

        sweep()
        hooks.awaited("all", "deleted")

        [record] = [record for record in system.audit() if record.verb == "notify"]
        assert record.action == ""
        for action in ("shoot.retire", "object.expire"):
            assert not Grant(actions=frozenset({action})).covers(record.action, record)
        assert Grant().covers(record.action, record)
        assert "notify" in system.cli("audit").stdout

    def test_a_dry_run_sends_none(self, system, hooks, rule, plant, sweep):
        plant("a")
        system.serve("dry-run", rules=[rule()], notify={"routes": [hooks.route("all")]})

        sweep()

        assert not system.ledger.outbox.in_use()
        assert not hooks.calls

    def test_a_message_that_is_sent_again_is_the_same(self, system, hooks, rule, plant, sweep):
        plant("a")
        hooks.replies["all"] = Reply(429)
        system.serve(rules=[rule()], notify={"routes": [hooks.route("all")]})
        sweep()
        wait_for(lambda: hooks.refused, "a first try")

        hooks.replies.clear()
        hooks.awaited("all", "deleted")

        assert len(hooks.calls) > 1
        assert len({call.body for call in hooks.calls}) == 1

    @pytest.fixture
    def mail_server(self):
        with MailServer() as server:
            yield server

    def test_mail_goes_through_apprise_and_a_clusters_text_stays_text(
        self, system, tmp_path, rule, plant, sweep, mail_server
    ):
        # The owner's name tries HTML, a mention, a Markdown link and a further mail header.
        plant("a", annotations={"created-by": "<b>@all</b> [x](y)\r\nBcc: thief@example.test"})
        url = f"mailto://127.0.0.1:{mail_server.port}?from=dh@example.test&to=shop@example.test"
        (tmp_path / "mail").write_text(url)
        route = {"urlFile": "mail", "format": "apprise"}
        system.serve(rules=[rule(warnFor="1h")], owners=OWNERS, notify={"routes": [route]})

        sweep()

        [envelope] = wait_for(lambda: mail_server.envelopes, "a mail")
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        text = "".join(part.get_content() for part in mail.walk() if not part.is_multipart())
        assert envelope.rcpt_tos == ["shop@example.test"]
        assert mail["Subject"] == "Deadhead on default: 1 to be deleted"
        assert "deadhead postpone configmap/a" in text
        for markup in ("<b>", "@all", "](y)"):
            assert markup not in text

    def test_the_digest_goes_once_a_day_with_what_each_route_covers(self, system, hooks, rule, plant, sweep, later):
        plant("a", labels=SHOP)
        plant("b", labels=PAY)
        # In this time zone it is noon now, so that the test does not cross midnight.
        zone = f"Etc/GMT{datetime.now(UTC).hour - 12:+}"
        in_two_hours = datetime.fromtimestamp(time.time() + 2 * HOUR, ZoneInfo(zone)).strftime("%H:%M")
        routes = [
            hooks.route("shop", owners=["shop"], topics=["digest"]),
            hooks.route("idle", owners=["idle"], topics=["digest"]),
            hooks.route("all", topics=["digest"], format="slack"),
        ]
        notify = {"routes": routes, "digest": {"at": in_two_hours, "timezone": zone}}
        system.serve(rules=[rule()], owners=OWNERS, notify=notify)
        system.worker()  # A second worker must not send a second digest.
        sweep()
        later(HOUR)
        assert not hooks.calls

        later(HOUR + MINUTE)
        assert hooks.awaited("shop", "digest")[0]["reason"] == "The last day: 1 deleted"
        wait_for_deliveries(system)
        later(10 * MINUTE)
        wait_for_deliveries(system)

        [message] = hooks.messages("all")
        _title, *lines = message["text"].splitlines()
        assert lines == ["The last day: 2 deleted", "owner pay: 1 deleted", "owner shop: 1 deleted"]
        assert len(hooks.calls) == 2  # The owner `idle` has nothing to be told.
        assert "pay" not in json.dumps(hooks.messages("shop"))
        assert not list(system.ledger.jobs.in_states(State.PARKED))
