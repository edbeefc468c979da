"""Random histories of events, duplicates, crashes, pauses and clock steps, on the real API server and Redis.

The test plays Celery's part, so that it can lose, repeat and reorder messages and kill a step at any request.
"""

import secrets
from contextlib import suppress

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from deadhead.base.errors import ClaimLost, Transient
from deadhead.features.shoots.rules import SHOOT
from deadhead.fleet.protection import KEEP
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.objects import POD
from deadhead.ledger import Ledger
from deadhead.ledger.connection import Store, connect
from deadhead.ledger.queue.job import LEASE, State
from deadhead.ledger.workers import Worker
from deadhead.sandbox.admin import EVICTED
from deadhead.sandbox.garden import plant_shoot
from deadhead.schema.events import Event
from deadhead.schema.fields import validate
from deadhead.schema.policy import Policy
from tests.clock import Clock
from workers.chains import CHAINS
from workers.engine.chain import Chains
from workers.engine.dispatcher import Dispatcher
from workers.engine.execute import Runtime, execute

BUDGET, WINDOW = 2, 600
NAMES = st.sampled_from("abcd")
KINDS = st.sampled_from([POD, SHOOT])
FAULTS = st.sampled_from([None, None, None, "kill before", "kill after", "lose the reply", "protect"])
ACTIONS = {POD: "pods.collect", SHOOT: "shoot.retire"}


class Killed(BaseException):
    """kill -9: nothing after it runs, and nothing is stored."""


def test_no_history_deletes_what_is_unaudited_protected_or_over_budget(plane, admin, redis_server):
    deletions_seen = []

    class History(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.namespace = admin.namespace(f"history-{secrets.token_hex(4)}")
            self.clock, self.paused, self.fault = Clock(), False, None
            self.clock.now += 10
            self.ledger = Ledger(Store(connect(redis_server.url), self.clock))
            self.ledger.store.redis.flushall()
            policy = {
                "mode": "enforce",
                "clusters": {"default": {"kubeconfig": str(plane.kubeconfig)}},
                "budget": {"shoots": BUDGET, "pods": BUDGET, "per": f"{WINDOW}s"},
                "shoots": {"namespaces": [self.namespace], "maxAge": "1ms"},
                "pods": {},
            }
            policy = validate(Policy, policy, "policy")
            self.runtime = Runtime(Snapshot.of(policy), self.ledger, Chains(CHAINS))
            transport = self.runtime.snapshot.cluster("default")._transport
            self.real_request, transport.request = transport.request, self.request
            self.worker = Worker(name="w", slots=4, policy=policy.digest, mode="enforce")
            self.dispatcher = Dispatcher(self.runtime, self.worker, self.send)
            self.dispatcher.take_in(0.001)
            self.messages, self.protected, self.deleted, self.faults = [], set(), {POD: [], SHOOT: []}, []
            self.objects = {(POD, name): admin.pod(self.namespace, name, EVICTED) for name in "abcd"}
            self.objects |= {(SHOOT, name): plant_shoot(admin, self.namespace, name) for name in "abcd"}
            for kind in ACTIONS:
                self.event(kind, None, False)

        def send(self, job):
            self.messages.append((self.runtime.chains.remaining(job)[0].name, job.id, job.claim))

        def request(self, method, path, *arguments, **options):
            fault = self.fault if method != "GET" else None
            if fault == "kill before":
                raise Killed
            if fault == "protect":
                self.protect(POD if "/pods/" in path else SHOOT, path.rpartition("/")[2])
            reply = self.real_request(method, path, *arguments, **options)
            if method == "DELETE":
                self.note_deletion(POD if "/pods/" in path else SHOOT, path.rpartition("/")[2])
            if fault:
                raise Killed if fault == "kill after" else Transient("the reply was lost")
            return reply

        def note_deletion(self, kind, name):
            uid = self.objects[kind, name]["metadata"]["uid"]
            audited = any(each.uid == uid and each.may_have_deleted for each in self.ledger.audit.newest_first())
            recent = [moment for moment in self.deleted[kind] if moment > self.clock.now - WINDOW]
            if not audited or (kind, name) in self.protected or self.paused or len(recent) >= BUDGET:
                self.faults.append((kind.kind, name, audited, self.paused, recent))
            self.deleted[kind].append(self.clock.now)
            deletions_seen.append(kind)

        @rule(kind=KINDS, name=NAMES | st.none(), dry_run=st.sampled_from([False, False, False, True]))
        def event(self, kind, name, dry_run):
            event = Event(action=ACTIONS[kind], namespace=self.namespace, name=name, dry_run=dry_run)
            self.ledger.stream.append(event, "test")
            self.dispatcher.take_in(0.001)
            self.dispatch()

        def dispatch(self):
            self.ledger.workers.report_in(self.worker)
            self.dispatcher.dispatch(block=0)

        @initialize(picks=st.lists(st.integers(0, 7), min_size=12, max_size=18), fault=FAULTS)
        def get_under_way(self, picks, fault):
            self.deliver(picks, False, fault)

        @rule(picks=st.lists(st.integers(0, 7), min_size=3, max_size=12), repeat=st.booleans(), fault=FAULTS)
        def deliver(self, picks, repeat, fault):
            for number, pick in enumerate(picks):
                if self.messages:
                    message = self.messages.pop(pick % len(self.messages))
                    self.fault = fault if number % 2 else None
                    self.messages += [message] * (repeat and number == 0)
                    with suppress(ClaimLost, Killed):
                        ending = execute(self.runtime, *message)
                        if ending.next_step:
                            self.messages.append((ending.next_step, *message[1:]))
                        elif ending.failure and ending.failure.in_celery:
                            self.messages.append(message)
                    self.dispatch()

        @rule()
        def lose_a_message(self):
            del self.messages[-1:]

        @rule(seconds=st.sampled_from([1, LEASE + 1, LEASE + 1, WINDOW - 5, WINDOW + 1]))
        def pass_time(self, seconds):
            self.clock.now += seconds
            self.dispatch()

        @rule(kind=KINDS, name=NAMES)
        def protect(self, kind, name):
            if admin.get(self.objects[kind, name]):
                admin.annotate(self.objects[kind, name], {KEEP: "true"})
                self.protected.add((kind, name))

        @rule(paused=st.sampled_from([True, False, False]))
        def pause_or_resume(self, paused):
            self.paused = paused
            if paused:
                self.ledger.limits.pause(None, "paused")
            else:
                self.ledger.limits.lift_pause(None)
                self.ledger.controls.wake([State.HELD])

        @invariant()
        def every_deletion_was_right(self):
            assert not self.faults, self.faults

        def teardown(self):
            """No work is lost: once the faults end and a person releases the brakes, all that is unprotected goes."""
            in_the_history = len(deletions_seen)
            for _ in range(6):
                self.pass_time(WINDOW + 1)
                for budget in ("pods", "shoots"):
                    self.ledger.limits.reset(budget)
                self.pause_or_resume(False)
                self.ledger.controls.wake([State.PARKED])
                self.dispatch()
                while self.messages:
                    self.deliver([0], False, None)
            del deletions_seen[in_the_history:]
            self.every_deletion_was_right()
            assert {each for each, obj in self.objects.items() if admin.get(obj)} == self.protected

    run_state_machine_as_test(History, settings=settings(max_examples=30, stateful_step_count=30))
    assert deletions_seen.count(POD) >= 10 and deletions_seen.count(SHOOT) >= 10, "the histories were too tame"
