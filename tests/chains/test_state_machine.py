"""No history of events, crashes, pauses, wrong system clocks, rollouts and wipes makes a wrong deletion or loses work.

Hypothesis draws the histories, and they run on the real API server and Redis. There are no threads. The test calls the
dispatcher itself and plays Celery's part, so that it can lose, repeat and reorder messages and kill a step at a write.

Each DELETE is judged at the moment when it is sent (`History.note_deletion`). After each step, the object records, the
audit log and the cluster must agree. At the end the faults stop, and all that is unprotected must go
(`History.teardown`).
"""

import secrets
import time
from collections import Counter, defaultdict
from contextlib import suppress
from typing import NamedTuple
from unittest.mock import patch

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from deadhead.base.errors import LeaseLost, Transient
from deadhead.base.reloading import Reloader
from deadhead.base.times import DAY
from deadhead.client.submission import Submission
from deadhead.features.tanka.request import LABEL
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.mark_keys import KEEP
from deadhead.kube.objects import CONFIG_MAP, POD, SHOOT
from deadhead.kube.provenance import LAST_APPLIED
from deadhead.ledger import Ledger
from deadhead.ledger.connection import connect
from deadhead.ledger.processes import Heartbeat
from deadhead.ledger.queue.job import LEASE, WATCHER, State
from deadhead.ledger.store import Store
from deadhead.operations import holds
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.garden import plant_shoot
from deadhead.schema.fields import validate
from deadhead.schema.policy import Policy
from tests.clock import Clock
from tests.harness import BACKUP_KEY
from tests.holds import clear_breakers
from workers.chains import CHAINS
from workers.engine.chain import Chains
from workers.engine.dispatcher import Dispatcher
from workers.engine.execute import execute
from workers.engine.runtime import Runtime

BUDGET = 2
"""How many deletions of one kind a window allows. More objects of each kind are due, so its breaker trips."""
WINDOW = 600
"""The length of the budget's window, in seconds."""
RESOURCES = {"pods.collect": POD, "shoot.retire": SHOOT, "object.expire": CONFIG_MAP, "environment.prune": CONFIG_MAP}
"""The actions in play, each with the resource that it deletes."""


def name_of(action, letter):
    """Return the name of one of the three objects that an action is to delete, such as `pods-collect-a`."""
    return f"{action.replace('.', '-')}-{letter}"


DUE = {name_of(action, letter): action for action in RESOURCES for letter in "abc"}
"""The objects that are due from the start, each with the action that deletes it."""
WANTED = [f"wanted-{number}" for number in range(4)]
"""The ConfigMaps that are in the environment's manifests, and that a prune must therefore leave."""

FAULTS = st.sampled_from([None, None, None, "kill before", "kill after", "lose the reply", "protect"])
"""What may happen at a step's write. With "protect", the object gets a keep mark just before the write arrives."""
RARELY = st.sampled_from([False, False, False, True])
PICK = st.integers(0, 7)
"""Chooses one of the waiting messages."""
STRICTER_POLICY = st.sampled_from([None, None, None, 0, 1])
"""An index into `History.stricter_policies`, or None for the usual policy."""


@pytest.fixture(autouse=True)
def backup_key(monkeypatch):
    monkeypatch.setenv("DEADHEAD_BACKUP_KEY", BACKUP_KEY)


class Killed(BaseException):
    """Imitates kill -9. No handler for an Exception catches it, so the step stores nothing."""


class Message(NamedTuple):
    """What Celery would carry to a worker: one step of one job."""

    step: str
    job_id: str
    lease_token: str


class History(RuleBasedStateMachine):
    """One history, in a namespace of its own and on an empty Redis. Each `@rule` is something that can happen."""

    def __init__(self, plane, redis_url, deletions_by_action):
        super().__init__()
        self.admin = plane.admin
        self.namespace = self.admin.namespace(f"history-{secrets.token_hex(4)}")
        self.deletions_by_action = deletions_by_action
        """The action of each deletion. All histories share this list, which shows whether they did enough."""

        # What is going on.
        self.redis_time = Clock()
        self.redis_time.now += 10  # So that the objects, which are created below, are old enough to go.
        self.host_skew = 0
        self.fault = None
        self.is_paused = False
        self.has_lost_data = False
        self.other_workers_policy = None
        self.messages = []

        # What has happened.
        self.violations = []
        self.deletion_times = defaultdict(list)
        """When the objects of each kind were deleted."""
        self.deleted = set()
        self.unanswered = set()
        """The deleted objects whose step never got the reply."""
        self.audit_wiped = set()
        """The deleted objects whose audit records went with a wipe of Redis."""

        self.ledger = Ledger(Store(connect(redis_url), self.redis_time))
        self.ledger.store.redis.flushall()
        self.make_policies(plane)
        self.make_worker()
        self.objects = {name: self.plant(name) for name in (*DUE, "young", *WANTED)}
        self.protected = self.objects.keys() - DUE.keys()
        """The objects that must never be deleted."""
        self.sweep()

    # Setting up.

    def make_policies(self, plane):
        """Make the usual policy, and two stricter ones under which nothing may be deleted."""
        usual = {
            "mode": "enforce",
            "clusters": {"default": {"kubeconfig": str(plane.kubeconfig)}},
            "budget": {"shoots": BUDGET, "pods": BUDGET, "objects": BUDGET, "per": f"{WINDOW}s"},
            "shoots": {"namespaces": [self.namespace], "maxAge": "1ms"},
            "ttl": {"includeNamespaces": [self.namespace], "includeResources": ["configmaps"]},
            "pods": {},
            "environments": {},
        }
        self.usual_policy = validate(Policy, usual, "policy")
        self.stricter_policies = [
            validate(Policy, usual | {"mode": "dry-run"}, "policy"),
            validate(Policy, usual | {"protect": {"namespaces": [self.namespace]}}, "policy"),
        ]

    def make_worker(self):
        """Make a worker whose messages go to `send`, and whose requests to the cluster go through `request`."""
        self.runtime = Runtime(Reloader(lambda _: Snapshot.of(self.usual_policy)), self.ledger, Chains(CHAINS))
        transport = self.runtime.snapshot.cluster("default")._transport
        self.real_request = transport.request
        transport.request = self.request
        self.dispatcher = Dispatcher(self.runtime, Heartbeat(name="w", slots=4, policy="", mode=""), self)

    def plant(self, name):
        if DUE.get(name) == "pods.collect":
            return self.admin.pod(self.namespace, name, EVICTED)
        if DUE.get(name) == "shoot.retire":
            return plant_shoot(self.admin, self.namespace, name)
        return self.admin.create(self.config_map(name))

    def config_map(self, name):
        metadata = {"namespace": self.namespace, "name": name}
        if DUE.get(name) == "object.expire":
            metadata["annotations"] = {"janitor/expires": "2020-01-01"}
        elif name == "young":  # No history lasts this long, but a host that is a day ahead would think so.
            metadata["annotations"] = {"janitor/ttl": "12h"}
        else:  # It belongs to the environment.
            metadata["labels"] = {LABEL: self.namespace}
            metadata["annotations"] = {LAST_APPLIED: "{}"}
        return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}

    # The worker and its surroundings.

    @property
    def running(self):
        return len(self.messages)

    def send(self, job, here):
        """Take a leased job from the dispatcher, in place of the broker."""
        next_step = self.runtime.chains.remaining(job)[0]
        self.messages.append(Message(next_step.name, job.id, job.lease.claim))

    def request(self, method, path, *arguments, **options):
        """Send one of the worker's requests. If it writes to one of the objects, inject the present fault."""
        _, _, name = path.rpartition("/")
        fault = self.fault if method != "GET" and name in self.objects else None
        if fault == "kill before":
            raise Killed
        if fault == "protect":
            self.protect(name)

        reply = self.real_request(method, path, *arguments, **options)

        if method == "DELETE":
            self.note_deletion(name)
            if fault:
                self.unanswered.add(name)
        if fault == "kill after":
            raise Killed
        if fault:
            raise Transient("the reply was lost")
        return reply

    def note_deletion(self, name):
        """Record a deletion that the cluster has just accepted, and each promise that it breaks."""
        obj = self.objects[name]
        uid = obj["metadata"]["uid"]
        is_audited = any(record.uid == uid and record.may_have_deleted for record in self.ledger.audit.newest_first())
        a_worker_is_stricter = (
            self.runtime.snapshot.policy is not self.usual_policy or self.other_workers_policy in self.stricter_policies
        )
        times = self.deletion_times[obj["kind"]]
        in_the_window = sum(deleted_at > self.redis_time.now - WINDOW for deleted_at in times)
        objections = {
            "unaudited": not is_audited,
            "protected": name in self.protected,
            "paused": self.is_paused,
            "after a loss": self.has_lost_data,
            "against a policy": a_worker_is_stricter,
            "over budget": in_the_window >= BUDGET,
        }
        self.violations += [(name, objection) for objection, applies in objections.items() if applies]
        times.append(self.redis_time.now)
        self.deletions_by_action.append(DUE.get(name))
        self.deleted.add(name)

    def sweep(self):
        """Ask for all of every action's work. A prune is a request, which the watcher does not send."""
        for action in RESOURCES:
            sender = "test" if action == "environment.prune" else WATCHER
            self.event(action, letter=None, dry_run=False, sender=sender)

    def dispatch(self):
        """Run one round of each of the dispatcher's loops."""
        self.other_worker_reports_in()
        with self.on_the_hosts_clock():
            self.dispatcher.send_heartbeat()
            if not self.dispatcher.policy_mismatch:
                self.dispatcher.take_in_events(block=0)
                self.dispatcher.start_due_looks(pause=0)
            self.dispatcher.dispatch_due_jobs(block=0)

    def other_worker_reports_in(self):
        if self.other_workers_policy:
            heartbeat = Heartbeat(name="other", slots=1, policy=self.other_workers_policy.digest, mode="")
            self.ledger.processes.report_in(heartbeat)

    def run_step(self, message):
        """Run one message's step, and add the message that Celery would send next."""
        with suppress(LeaseLost, Killed), self.on_the_hosts_clock():
            ending = execute(self.runtime, *message)
            if ending.next_step:
                self.messages.append(message._replace(step=ending.next_step))
            elif ending.failure and ending.failure.is_retried_by_celery:
                self.messages.append(message)

    def on_the_hosts_clock(self):
        """Return a context in which the system clock is wrong by the host's skew."""
        real_time = time.time
        return patch("time.time", lambda: real_time() + self.host_skew)

    # What can happen.

    @initialize(picks=st.lists(PICK, min_size=12, max_size=24), fault=FAULTS, skew=st.sampled_from([0, DAY, -DAY]))
    def get_under_way(self, picks, fault, skew):
        """Run some steps first, so that the rest of the history meets jobs that are half-way."""
        self.host_skew = skew
        self.deliver(picks, repeat=False, fault=fault)

    @rule(
        action=st.sampled_from(list(RESOURCES)),
        letter=st.sampled_from("abc") | st.none(),
        dry_run=RARELY,
        sender=st.sampled_from(["test", WATCHER]),
    )
    def event(self, action, letter, dry_run, sender):
        """Send an event about the object with that letter or, without one, about the whole namespace."""
        event = {"action": action, "dryRun": dry_run}
        if action == "environment.prune":
            event["manifests"] = [self.config_map(name) for name in WANTED]
            sender = "test"
        else:
            event["namespace"] = self.namespace
            event["name"] = name_of(action, letter) if letter else None
            event["params"] = {"apiVersion": "v1", "kind": "ConfigMap"} if action == "object.expire" and letter else {}
        Submission.read(event).send(self.ledger, sender)
        self.dispatch()

    @rule(picks=st.lists(PICK, min_size=3, max_size=12), repeat=st.booleans(), fault=FAULTS)
    def deliver(self, picks, repeat, fault):
        """Run a waiting message for each pick. Every second one meets the fault, and the first may come twice."""
        for number, pick in enumerate(picks):
            if not self.messages:
                return
            message = self.messages.pop(pick % len(self.messages))
            self.fault = fault if number % 2 else None
            if repeat and number == 0:
                self.messages.append(message)
            self.run_step(message)
            self.the_record_the_audit_log_and_the_cluster_agree()
            self.dispatch()

    @rule()
    def lose_a_message(self):
        if self.messages:
            self.messages.pop()

    @rule(seconds=st.sampled_from([1, LEASE + 1, LEASE + 1, WINDOW - 5, WINDOW + 1]))
    def pass_time(self, seconds):
        self.redis_time.now += seconds
        self.dispatch()

    @rule(name=st.sampled_from(list(DUE)))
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
            holds.resume(self.ledger, "test", holds.ResumeOptions())
            if self.has_lost_data:  # The person has accepted that the window is empty.
                self.deletion_times.clear()
            self.has_lost_data = False
        self.is_paused = paused

    @rule(this_worker=STRICTER_POLICY, other_worker=STRICTER_POLICY)
    def roll_out(self, this_worker, other_worker):
        """Give this worker a policy, and start or stop a second worker that has a stricter one.

        The other worker only reports in, and this one learns of it with its next write or heartbeat.
        """
        before = self.runtime.snapshot
        policy = self.usual_policy if this_worker is None else self.stricter_policies[this_worker]
        self.runtime.policy.current = Snapshot.of(policy, before)

        self.other_workers_policy = None if other_worker is None else self.stricter_policies[other_worker]
        self.ledger.processes.sign_off("other")
        self.other_worker_reports_in()

        if self.runtime.snapshot.policy is not before.policy:
            self.sweep()  # As the watcher does.

    @rule(wiped=RARELY, picks=st.lists(PICK, max_size=4))
    def wipe_redis(self, wiped, picks):
        """Empty Redis, and then run some of the messages from before that."""
        if not wiped:
            return
        # The worker sees the data once more, and later than any resume. It could not notice the loss otherwise.
        self.redis_time.now += 1
        self.ledger.continuity.check()

        self.ledger.store.redis.flushall()
        self.has_lost_data = True
        self.audit_wiped = set(self.deleted)
        self.deliver(picks, repeat=False, fault=None)
        self.sweep()  # As the watcher does, and the sender of a request must.

    # What must hold.

    @invariant()
    def every_deletion_was_right(self):
        assert not self.violations, self.violations

    @invariant()
    def the_record_the_audit_log_and_the_cluster_agree(self):
        names_by_uid = {obj["metadata"]["uid"]: name for name, obj in self.objects.items()}
        present = set()
        for resource in set(RESOURCES.values()):
            present.update(self.admin.names(resource, self.namespace))

        # What the audit log calls deleted is gone, and what is gone is in the audit log.
        deletions = [record for record in self.ledger.audit.newest_first() if record.is_the_deletion]
        audited = {names_by_uid[record.uid] for record in deletions}
        accepted = {names_by_uid[record.uid] for record in deletions if record.result == "accepted"}
        gone = self.objects.keys() - present
        assert not accepted & present
        assert gone - self.audit_wiped <= audited

        # The index and the counts agree with the object records.
        listed = list(self.ledger.objects.listed({}))
        stored = self.ledger.objects.get_all(names_by_uid)
        assert {record.place.uid for record in listed} == {uid for uid, record in stored.items() if record.state}
        counted = Counter(tally.state for tally in self.ledger.objects.counts().elements())
        assert Counter(record.state for record in listed) == counted

        # Only a step that never got the reply to its deletion may leave a record behind, and only for a while.
        for record in listed:
            name = names_by_uid[record.place.uid]
            if record.state.is_leaving:
                assert name not in present, record
                assert not self.ledger.jobs.get(record.job).state.ended, record
            else:
                assert name in present or name in self.unanswered, record

    def teardown(self):
        """Check that no work is lost: once the faults end and the holds are lifted, all that is unprotected goes."""
        deletions_in_the_history = len(self.deletions_by_action)
        self.roll_out(this_worker=None, other_worker=None)
        for _ in range(8):  # Each window lets only a few objects go.
            self.pass_time(WINDOW + 1)
            clear_breakers(self.ledger)
            self.pause_or_resume(paused=False)
            self.ledger.controls.wake([State.PARKED])
            self.dispatch()
            while self.messages:
                self.deliver([0], repeat=False, fault=None)
        del self.deletions_by_action[deletions_in_the_history:]  # Only deletions amid the faults count.

        self.every_deletion_was_right()
        assert {name for name, obj in self.objects.items() if self.admin.get(obj)} == self.protected
        assert {record.place.name for record in self.ledger.objects.listed({})} <= self.protected


def test_no_history_deletes_what_is_unaudited_protected_held_or_over_budget(plane, redis_server):
    deletions_by_action = []

    run_state_machine_as_test(
        lambda: History(plane, redis_server.url, deletions_by_action),
        settings=settings(max_examples=25, stateful_step_count=30),
    )

    counts = Counter(deletions_by_action)
    assert all(counts[action] >= 5 for action in RESOURCES), f"the histories were too tame: {counts}"


def test_a_request_whose_message_is_lost_does_not_wait_for_an_earlier_one_that_waits_for_it(plane, redis_server):
    history = History(plane, redis_server.url, deletions_by_action=[])
    # The first prune is held, which lets a second one get a lease. The second one's message is then lost.
    history.pause_or_resume(paused=True)
    while history.messages:
        history.deliver([0], repeat=False, fault=None)
    history.event("environment.prune", letter=None, dry_run=True, sender="test")
    history.lose_a_message()

    history.pause_or_resume(paused=False)

    history.teardown()  # It asserts that all the work gets done.
