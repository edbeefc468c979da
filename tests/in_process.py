"""The same system as in `harness`, on threads of the test's own process: no Celery, and a clock that can be moved."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, suppress
from unittest.mock import patch

import structlog

from deadhead.base.clocks import RemoteClock
from deadhead.base.errors import ClaimLost, DeadheadError
from deadhead.base.processes import wait_for
from deadhead.fleet import owners
from deadhead.fleet.snapshot import Snapshot, follow_policy
from deadhead.ledger import Ledger
from deadhead.ledger.outbox import sender_of
from deadhead.ledger.processes import Heartbeat
from deadhead.safety import readings
from deadhead.schema.policy import load_policy
from producers.watcher import Watcher
from tests.commands import invoke
from tests.harness import System
from workers.chains import CHAINS
from workers.engine.chain import Chains
from workers.engine.dispatcher import Dispatcher
from workers.engine.execute import Runtime, execute

SLOTS = 16
LONGEST_COUNTDOWN = 0.1
HEARTBEAT = 0.2


class InProcess(System):
    def __init__(self, plane, redis_url, folder, stack):
        self._ahead, self._workers, real_time = 0, [], time.time
        stack.enter_context(patch("time.time", lambda: real_time() + self._ahead))
        real_now = RemoteClock.now
        stack.enter_context(
            patch.object(RemoteClock, "now", lambda clock: (now := real_now(clock)) and now + self._ahead)
        )
        super().__init__(plane, redis_url, folder, stack)
        stack.enter_context(patch.dict(os.environ, self.env))
        self.log = folder / "threads.log"
        file = self.log.open("a")  # Left open for the watches that end after the test.
        structlog.configure(
            [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()],
            logger_factory=structlog.WriteLoggerFactory(file),
            cache_logger_on_first_use=False,
        )
        stack.callback(lambda: print(self.log.read_text()[-6000:]))

    def worker(self, env=None):
        os.environ.update(env or {})
        self._workers.append(ThreadWorker(self, f"worker-{len(self._workers)}"))
        self._stack.callback(self._workers[-1].stop)
        return self._workers[-1]

    def serve(self, *arguments, **sections):
        """As after a restart with this policy."""
        self.stop_workers()
        self.policy(*arguments, **sections)
        return self.worker()

    def stop_workers(self):
        for worker in self._workers:
            worker.stop()

    def watcher(self, *clusters):
        watcher = ThreadWatcher(self, clusters)
        self._stack.callback(watcher.stop)
        return watcher

    def cli(self, *arguments, env=None, stdin=b""):
        with chdir(self.folder):
            return invoke(self, *arguments, env=env, stdin=stdin)

    def rest(self):
        """Also waits for the messages that no job has taken up yet."""

        def every_outbox_has_its_job():
            senders = [self.ledger.jobs.get(sender_of(destination)) for destination in self.ledger.outbox.in_use()]
            sends = any(worker.mode == "enforce" for worker in self.ledger.processes.workers())
            return not sends or all(job and not job.state.ended for job in senders)

        super().rest()
        wait_for(every_outbox_has_its_job, "the messages to be taken up")
        super().rest()

    def skip(self, seconds):
        """Moves every clock that Deadhead reads, between two steps so that no lease runs out."""
        for worker in self._workers:
            worker.turn.acquire()
        wait_for(lambda: not any(worker.running for worker in self._workers), "the steps under way to end")
        self._ahead += seconds
        if seconds >= readings.MAX_AGE:  # Evidence ages by the monotonic clock, which cannot be moved.
            readings._SHARED._slots.clear()
            owners._namespaces.clear()
        for worker in self._workers:
            worker.beat()
        for worker in self._workers:
            worker.turn.release()


class ThreadWorker:
    """Runs the real dispatcher and steps, and plays Celery's part between them."""

    def __init__(self, system, name):
        self._system, self._name = system, name
        self.turn, self.running, self._stopping = threading.Lock(), set(), threading.Event()
        self.before_step = lambda step: None
        ledger = Ledger.open(system.env["DEADHEAD_REDIS_URL"])
        self._runtime = Runtime(follow_policy(), ledger, Chains(CHAINS))
        self._dispatcher = Dispatcher(self._runtime, Heartbeat(name=name, slots=SLOTS, policy="", mode=""), self._send)
        self._pool, self._beaten = ThreadPoolExecutor(SLOTS), 0
        self._runtime.clusters.start(meet=True)
        self._dispatch()
        loops = [self._take_in, self._wait, self._look]
        loops += [lambda: self._dispatcher.tend(0.05), lambda: self._dispatcher.notify(0.05)]
        self._loops = [threading.Thread(target=self._repeat, args=[each]) for each in loops]
        for loop in self._loops:
            loop.start()

    def reload(self):
        """Adopts the policy file as it is now, without waiting for it to settle."""
        self._runtime.policy.current = Snapshot.of(load_policy(self._system.policy_file))
        self.beat()

    def clusters(self):
        """Those that it knows to be awake."""
        return list(self._runtime.clusters.fleet.current.clusters)

    def beat(self):
        if not self._stopping.is_set():
            self._dispatcher.beat()

    def output(self):
        return self._system.log.read_text()

    def stop(self):
        if not self._stopping.is_set():
            self._stopping.set()
            for loop in self._loops:
                loop.join()
            self._pool.shutdown()
            self._runtime.clusters.stop()
            with suppress(DeadheadError):
                self._system.ledger.processes.sign_off(self._name)

    def _repeat(self, work):
        while not self._stopping.is_set():
            try:
                work()
            except DeadheadError:
                self._stopping.wait(0.05)

    def _take_in(self):
        self._dispatcher.take_in(block=0.05)

    def _look(self):
        with self.turn:
            self._dispatcher.look(pause=0)
        self._stopping.wait(0.03)

    def _wait(self):
        self._system.ledger.scheduler.wait_for_wake_up("", 0.05)
        self._dispatch()

    def _dispatch(self):
        with self.turn:
            if time.monotonic() - self._beaten > HEARTBEAT:
                self.beat()
                self._beaten = time.monotonic()
            self._dispatcher.dispatch(block=0)

    def _send(self, job):
        self.running.add(job.lease.claim)
        self._pool.submit(self._run_chain, job)

    def _run_chain(self, job):
        try:
            name = self._runtime.chains.remaining(job)[0].name
            while name:
                self.before_step(name)
                ending = execute(self._runtime, name, job.id, job.lease.claim)
                if ending.failure and ending.failure.in_celery:
                    time.sleep(min(ending.failure.delay, LONGEST_COUNTDOWN))
                else:
                    name = ending.next_step
        except ClaimLost:
            pass
        except Exception:
            structlog.get_logger().exception("the chain broke")
        finally:
            self.running.discard(job.lease.claim)


class ThreadWatcher:
    def __init__(self, system, clusters):
        self._system, self.watcher = (
            system,
            Watcher(follow_policy(), Ledger.open(system.env["DEADHEAD_REDIS_URL"]), clusters),
        )
        synced = self.output().count('"synced"')
        self._thread = threading.Thread(target=self.watcher.run)
        self._thread.start()
        self.wait_until(lambda: self.output().count('"synced"') > synced)

    def output(self):
        return self._system.log.read_text()

    def wait_until(self, ready):
        wait_for(ready, "the watcher")

    def stop(self):
        self.watcher.stopping.set()
        self._thread.join()
