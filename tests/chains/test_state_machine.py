"""Random histories of events, crashes, pauses, wrong clocks, rollouts and wipes, on the real API server and Redis.

The test plays Celery's part, so that it can lose, repeat and reorder messages and kill a step at any request.
"""

import secrets
import time
from collections import Counter, defaultdict
from contextlib import suppress
from unittest.mock import patch

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from deadhead.base.errors import ClaimLost, Transient
from deadhead.base.reloading import Reloader
from deadhead.base.times import DAY
from deadhead.client.submission import Submission
from deadhead.features.tanka.request import LABEL
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.objects import CONFIG_MAP, POD, SHOOT
from deadhead.kube.provenance import LAST_APPLIED
from deadhead.ledger import Ledger
from deadhead.ledger.connection import connect
from deadhead.ledger.processes import Heartbeat
from deadhead.ledger.queue.job import LEASE, WATCHER, State
from deadhead.ledger.store import Store
from deadhead.operations import holds
from deadhead.safety.marks import KEEP
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.garden import plant_shoot
from deadhead.schema.fields import validate
from deadhead.schema.policy import Policy
from tests.clock import Clock
from tests.holds import clear_breakers
from workers.chains import CHAINS
from workers.engine.chain import Chains
from workers.engine.dispatcher import Dispatcher
from workers.engine.execute import Runtime, execute

BUDGET, WINDOW = 2, 600
KINDS = {"pods.collect": POD, "shoot.retire": SHOOT, "object.expire": CONFIG_MAP, "environment.prune": CONFIG_MAP}
NAMES = [f"{action.replace('.', '-')}-{letter}" for action in KINDS for letter in "abc"]
FAULTS = st.sampled_from([None, None, None, "kill before", "kill after", "lose the reply", "protect"])
RARELY = st.sampled_from([False, False, False, True])


class Killed(BaseException):
    """kill -9: nothing after it runs, and nothing is stored."""


class History(RuleBasedStateMachine):
    def __init__(self, plane, redis_url, deletions_seen):
        super().__init__()
        self.admin, self.deletions_seen = plane.admin, deletions_seen
        self.namespace = self.admin.namespace(f"history-{secrets.token_hex(4)}")
        self.clock, self.skew, self.fault = Clock(), 0, None
        self.paused = self.lost = False
        self.clock.now += 10
        self.ledger = Ledger(Store(connect(redis_url), self.clock))
        self.ledger.store.redis.flushall()
        policy = {
            "mode": "enforce",
            "clusters": {"default": {"kubeconfig": str(plane.kubeconfig)}},
            "budget": {"shoots": BUDGET, "pods": BUDGET, "objects": BUDGET, "per": f"{WINDOW}s"},
            "shoots": {"namespaces": [self.namespace], "maxAge": "1ms"},
            "ttl": {"includeNamespaces": [self.namespace], "includeResources": ["configmaps"]},
            "pods": {},
            "environments": {},
        }
        self.usual, *self.stricter = (
            validate(Policy, policy | change, "policy")
            for change in ({}, {"mode": "dry-run"}, {"protect": {"namespaces": [self.namespace]}})
        )
        self.others_policy = None
        self.runtime = Runtime(Reloader(lambda _: Snapshot.of(self.usual)), self.ledger, Chains(CHAINS))
        transport = self.runtime.snapshot.cluster("default")._transport
        self.real_request, transport.request = transport.request, self.request
        self.dispatcher = Dispatcher(self.runtime, Heartbeat(name="w", slots=4, policy="", mode=""), self.send)
        self.messages, self.deleted, self.faults = [], defaultdict(list), []
        self.gone, self.unanswered, self.unaudited = set(), set(), set()
        self.objects = {name: self.plant(name) for name in (*NAMES, "young", *(f"wanted-{n}" for n in range(4)))}
        self.protected = self.objects.keys() - set(NAMES)
        self.sweep()

    def plant(self, name):
        if name.startswith("pods"):
            return self.admin.pod(self.namespace, name, EVICTED)
        if name.startswith("shoot"):
            return plant_shoot(self.admin, self.namespace, name)
        return self.admin.create(self.config_map(name))

    def config_map(self, name):
        marks = {
            "object": {"annotations": {"janitor/expires": "2020-01-01"}},
            "young": {"annotations": {"janitor/ttl": "12h"}},
        }.get(name.partition("-")[0], {"labels": {LABEL: self.namespace}, "annotations": {LAST_APPLIED: "{}"}})
        return {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"namespace": self.namespace, "name": name, **marks},
        }

    def send(self, job):
        self.messages.append((self.runtime.chains.remaining(job)[0].name, job.id, job.lease.claim))

    def request(self, method, path, *arguments, **options):
        name = path.rpartition("/")[2]
        fault = self.fault if method != "GET" and name in self.objects else None
        if fault == "kill before":
            raise Killed
        if fault == "protect":
            self.protect(name)
        reply = self.real_request(method, path, *arguments, **options)
        if method == "DELETE":
            self.note_deletion(name)
            self.unanswered |= {name} if fault else set()
        if fault:
            raise Killed if fault == "kill after" else Transient("the reply was lost")
        return reply

    def note_deletion(self, name):
        obj, records = self.objects[name], self.ledger.audit.newest_first()
        objections = {
            "unaudited": not any(each.uid == obj["metadata"]["uid"] and each.may_have_deleted for each in records),
            "protected": name in self.protected,
            "paused": self.paused,
            "after a loss": self.lost,
            "against a policy": self.runtime.snapshot.policy is not self.usual or self.others_policy in self.stricter,
            "over budget": sum(each > self.clock.now - WINDOW for each in self.deleted[obj["kind"]]) >= BUDGET,
        }
        self.faults += [(name, objection) for objection, holds in objections.items() if holds]
        self.deleted[obj["kind"]].append(self.clock.now)
        self.deletions_seen.append(name[:-2])
        self.gone.add(name)

    def sweep(self):
        for action in KINDS:
            self.event(action, None, False, "test" if action == "environment.prune" else WATCHER)

    @rule(
        action=st.sampled_from(list(KINDS)),
        letter=st.sampled_from("abc") | st.none(),
        dry_run=RARELY,
        sender=st.sampled_from(["test", WATCHER]),
    )
    def event(self, action, letter, dry_run, sender):
        event = {"action": action, "dryRun": dry_run}
        if action == "environment.prune":
            event["manifests"] = [self.config_map(f"wanted-{number}") for number in range(4)]
        else:
            event |= {"namespace": self.namespace, "name": letter and f"{action.replace('.', '-')}-{letter}"}
            event["params"] = {"apiVersion": "v1", "kind": "ConfigMap"} if action == "object.expire" and letter else {}
        Submission.read(event).send(self.ledger, "test" if "manifests" in event else sender)
        self.dispatch()

    def dispatch(self):
        if self.others_policy:
            self.ledger.processes.report_in(Heartbeat(name="other", slots=1, policy=self.others_policy.digest, mode=""))
        with self.on_the_hosts_clock():
            self.dispatcher.beat()
            if not self.dispatcher.dispute:
                self.dispatcher.take_in(0.001)
                self.dispatcher.look(pause=0)
            self.dispatcher.dispatch(block=0)

    def on_the_hosts_clock(self):
        return patch("time.time", lambda real=time.time: real() + self.skew)

    @initialize(
        picks=st.lists(st.integers(0, 7), min_size=12, max_size=24), fault=FAULTS, skew=st.sampled_from([0, DAY, -DAY])
    )
    def get_under_way(self, picks, fault, skew):
        self.skew = skew
        self.deliver(picks, False, fault)

    @rule(picks=st.lists(st.integers(0, 7), min_size=3, max_size=12), repeat=st.booleans(), fault=FAULTS)
    def deliver(self, picks, repeat, fault):
        for number, pick in enumerate(picks):
            if self.messages:
                message = self.messages.pop(pick % len(self.messages))
                self.fault = fault if number % 2 else None
                self.messages += [message] * (repeat and number == 0)
                with suppress(ClaimLost, Killed), self.on_the_hosts_clock():
                    ending = execute(self.runtime, *message)
                    if ending.next_step:
                        self.messages.append((ending.next_step, *message[1:]))
                    elif ending.failure and ending.failure.in_celery:
                        self.messages.append(message)
                self.the_record_the_audit_log_and_the_cluster_agree()
                self.dispatch()

    @rule()
    def lose_a_message(self):
        del self.messages[-1:]

    @rule(seconds=st.sampled_from([1, LEASE + 1, LEASE + 1, WINDOW - 5, WINDOW + 1]))
    def pass_time(self, seconds):
        self.clock.now += seconds
        self.dispatch()

    @rule(name=st.sampled_from(NAMES))
    def protect(self, name):
        if self.admin.get(self.objects[name]):
            self.admin.annotate(self.objects[name], {KEEP: "true"})
            self.protected.add(name)

    @rule(paused=RARELY)
    def pause_or_resume(self, paused):
        if paused:
            holds.pause(self.ledger, "test", None, "")
            self.ledger.continuity.check()  # As a heartbeat does within the second.
        else:
            holds.resume(self.ledger, "test", holds.Lifting())
            if self.lost:  # The person has accepted that the window is empty.
                self.deleted.clear()
            self.lost = False
        self.paused = paused

    @rule(ours=st.sampled_from([None, None, None, 0, 1]), others=st.sampled_from([None, None, None, 0, 1]))
    def roll_out(self, ours, others):
        """The other worker only reports in, and this one learns of it with its next write or heartbeat."""
        before, self.others_policy = self.runtime.snapshot, None if others is None else self.stricter[others]
        self.runtime.policy.current = Snapshot.of(self.usual if ours is None else self.stricter[ours], before)
        self.ledger.processes.sign_off("other")
        if self.others_policy:
            self.ledger.processes.report_in(Heartbeat(name="other", slots=1, policy=self.others_policy.digest, mode=""))
        if self.runtime.snapshot.policy is not before.policy:
            self.sweep()  # As the watcher does.

    @rule(wiped=RARELY, picks=st.lists(st.integers(0, 7), max_size=4))
    def wipe_redis(self, wiped, picks):
        if wiped:
            self.clock.now += 1
            self.ledger.continuity.check()
            self.ledger.store.redis.flushall()
            self.lost, self.unaudited = True, set(self.gone)
            self.deliver(picks, False, None)
            self.sweep()  # As the watcher does, and the sender of a request must.

    @invariant()
    def every_deletion_was_right(self):
        assert not self.faults, self.faults

    @invariant()
    def the_record_the_audit_log_and_the_cluster_agree(self):
        """Only a step that never got the answer to its deletion may leave a record behind, and only for a while."""
        names = {obj["metadata"]["uid"]: name for name, obj in self.objects.items()}
        present = {name for kind in set(KINDS.values()) for name in self.admin.names(kind, self.namespace)}
        deletions = [record for record in self.ledger.audit.newest_first() if record.is_the_deletion]
        accepted = {names[record.uid] for record in deletions if record.result == "accepted"}
        assert not accepted & present
        assert self.objects.keys() - present - self.unaudited <= {names[record.uid] for record in deletions}

        listed = list(self.ledger.objects.listed({}))
        assert {record.place.uid for record in listed} == {
            uid for uid, record in self.ledger.objects.get_all(names).items() if record.state
        }
        assert Counter(record.state for record in listed) == Counter(
            tally.state for tally in self.ledger.objects.counts().elements()
        )
        for record in listed:
            name = names[record.place.uid]
            if record.state.is_leaving:
                assert name not in present and not self.ledger.jobs.get(record.job).state.ended, record
            else:
                assert name in present or name in self.unanswered, record

    def teardown(self):
        """No work is lost: once the faults end and a person lifts the holds, all that is unprotected goes."""
        in_the_history = len(self.deletions_seen)
        self.roll_out(None, None)
        for _ in range(8):
            self.pass_time(WINDOW + 1)
            clear_breakers(self.ledger)
            self.pause_or_resume(False)
            self.ledger.controls.wake([State.PARKED])
            self.dispatch()
            while self.messages:
                self.deliver([0], False, None)
        del self.deletions_seen[in_the_history:]
        self.every_deletion_was_right()
        assert {name for name, obj in self.objects.items() if self.admin.get(obj)} == self.protected
        assert {record.place.name for record in self.ledger.objects.listed({})} <= self.protected


def test_no_history_deletes_what_is_unaudited_protected_held_or_over_budget(plane, redis_server):
    seen = []
    run_state_machine_as_test(
        lambda: History(plane, redis_server.url, seen), settings=settings(max_examples=25, stateful_step_count=30)
    )
    assert all(seen.count(name[:-2]) >= 5 for name in NAMES), f"the histories were too tame: {Counter(seen)}"
