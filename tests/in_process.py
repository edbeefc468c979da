"""The system of `tests/harness.py`, on threads of the test's own process. It is the `system` of `tests/chains/`.

The dispatcher, the steps, the watcher and the commands are the real ones, and so are the API server and Redis. Only
Celery is left out: `ThreadWorker` plays its part. So nothing has to wait for a process to start, a test can patch the
code that a worker runs, and `InProcess.skip` lets hours pass at once.
"""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, suppress
from unittest.mock import patch

import structlog

from deadhead.base.errors import DeadheadError, LeaseLost
from deadhead.base.processes import wait_for
from deadhead.base.time_sources import RemoteTimeSource
from deadhead.fleet import owners
from deadhead.fleet.snapshot import Snapshot, follow_policy
from deadhead.ledger import Ledger
from deadhead.ledger.outbox import delivery_job_id
from deadhead.ledger.processes import Heartbeat
from deadhead.safety import readings
from deadhead.schema.policy import load_policy
from producers.watcher import Watcher
from tests.commands import invoke
from tests.harness import LOG_TAIL, System
from workers.chains import CHAINS
from workers.engine.chain import Chains
from workers.engine.dispatcher import Dispatcher
from workers.engine.execute import execute
from workers.engine.runtime import Runtime

SLOTS = 16
"""How many jobs a worker runs at once."""
LONGEST_COUNTDOWN = 0.1
"""The most seconds that a worker sleeps before it retries a step, so that short backoffs cost a test little time."""
HEARTBEAT = 0.2
"""The seconds between two heartbeats of a worker."""
ARCHIVE_INTERVAL = 0.2
"""The seconds between two copies to the archive."""
POLL = 0.05
"""The seconds for which each loop of a worker blocks. Stopping the worker takes about as long."""
IDLE_PAUSE = 0.2
"""The further seconds for which the loops of looks and deliveries wait, unless a step ends or time is skipped."""


class InProcess(System):
    """A `System` whose workers, watchers and commands run in the test's process, on a time source that the test moves.

    The `system` fixture of `tests/chains/` makes one. It patches `time.time` and the environment until the test ends.
    The inherited `start`, `workers` and `skewed` still start real processes, which do not follow `skip`.
    """

    def __init__(self, plane, redis_url, folder, stack):
        self._seconds_skipped = 0
        self._workers = []
        self._patch_time_sources(stack)
        super().__init__(plane, redis_url, folder, stack)
        stack.enter_context(patch.dict(os.environ, self.env))
        self.log = folder / "threads.log"
        """The one file to which all workers and watchers log, with a JSON object on each line."""
        self._capture_logs(stack)

    def _patch_time_sources(self, stack):
        """Add the skipped seconds to the system clock, and to what Deadhead takes for Redis's and a cluster's time."""
        real_time = time.time
        real_remote_now = RemoteTimeSource.now

        def remote_now(clock):
            now = real_remote_now(clock)
            return None if now is None else now + self._seconds_skipped

        stack.enter_context(patch("time.time", lambda: real_time() + self._seconds_skipped))
        stack.enter_context(patch.object(RemoteTimeSource, "now", remote_now))

    def _capture_logs(self, stack):
        file = self.log.open("a")  # It is never closed, because a watch that ends after the test still logs.
        structlog.configure(
            [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()],
            logger_factory=structlog.WriteLoggerFactory(file),
            cache_logger_on_first_use=False,
        )
        stack.callback(lambda: print(self.log.read_text()[-LOG_TAIL:]))

    def worker(self, env=None):
        """Start one more `ThreadWorker` under the policy file as it is now, and return it.

        Use it for a second worker, or for a restart under the same policy. `env` holds for the rest of the test.
        """
        os.environ.update(env or {})
        worker = ThreadWorker(self, f"worker-{len(self._workers)}")
        self._workers.append(worker)
        self._stack.callback(worker.stop)
        return worker

    def serve(self, *arguments, **sections):
        """Stop all workers, write a policy as `policy` does, and return a new worker that runs under it.

        Most tests start with this. Call it again for a restart with another policy: Redis keeps its data.
        """
        self.stop_workers()
        self.policy(*arguments, **sections)
        return self.worker()

    def stop_workers(self):
        """Stop all workers, and wait for their running chains. Use it to let events pile up, or before a restart."""
        for worker in self._workers:
            worker.stop()

    def watcher(self, *clusters):
        """Start a `ThreadWatcher` for the named clusters, or for all, and return it when its first watch has synced.

        Use it where a change in the cluster is to start the work. Otherwise send the event yourself, with `do`. If
        every watch must have synced, wait until its `watcher.readiness()` is empty.
        """
        watcher = ThreadWatcher(self, clusters)
        self._stack.callback(watcher.stop)
        return watcher

    def cli(self, *arguments, env=None, stdin=b""):
        """Run a `deadhead` command in this process, and return its `Command`. The command sees the skipped time.

        It takes over the process's working folder and standard streams, so run only one at a time.
        """
        with chdir(self.folder):
            return invoke(self, *arguments, env=env, stdin=stdin)

    def rest(self):
        """Wait as `System.rest` does, and also for the notices that no job has taken up yet.

        Use it before asserting that something has not happened, or that no further message was sent.
        """
        super().rest()
        wait_for(self._every_outbox_has_a_job, "the messages to be taken up")
        super().rest()

    def _every_outbox_has_a_job(self):
        sending_jobs = [
            self.ledger.jobs.get(delivery_job_id(destination)) for destination in self.ledger.outbox.in_use()
        ]
        is_enforcing = any(worker.mode == "enforce" for worker in self.ledger.processes.workers())
        if not is_enforcing:
            return True  # A dry run sends nothing, so no job would ever come.
        return all(job and not job.state.ended for job in sending_jobs)

    def skip(self, seconds):
        """Move the time that Deadhead and the test read forward, and return without waiting for what falls due.

        The `later` fixture also waits, and is usually what a test wants. Use `skip` where the work will not come to
        rest, as when a step keeps retrying. The servers keep their real time, so Redis expires no key sooner, and an
        object that is created afterwards looks `seconds` old.
        """
        # Move the time only while no chain runs, so that no lease runs out.
        for worker in self._workers:
            worker.turn.acquire()
        wait_for(lambda: not any(worker.running for worker in self._workers), "the steps under way to end")
        self._seconds_skipped += seconds

        # These caches age by `time.monotonic`, which cannot be moved.
        if seconds >= readings.MAX_AGE:
            readings._SHARED._slots.clear()
            owners._namespaces.clear()

        # Every worker's last heartbeat now looks old. All send a new one before any of them goes on.
        for worker in self._workers:
            worker.beat()
        for worker in self._workers:
            worker.turn.release()
            worker.nudge()


class ThreadWorker:
    """A worker on threads: it runs the real dispatcher and steps, and plays Celery's part between them.

    `InProcess.worker` and `InProcess.serve` make one, which is running when they return.
    """

    def __init__(self, system, name):
        self.before_step = lambda step: None
        """Is called with each step's name before that step runs. Replace it to act between two steps of a chain."""
        self.claims = set()
        """The lease tokens of the jobs whose chains are running."""
        self._system = system
        self._name = name
        self._stopping = threading.Event()
        self._may_have_looks = threading.Event()
        self._may_have_notices = threading.Event()
        self._last_heartbeat = 0
        self._pool = ThreadPoolExecutor(SLOTS)

        ledger = Ledger.open(system.env["DEADHEAD_REDIS_URL"])
        self._runtime = Runtime(follow_policy(), ledger, Chains(CHAINS))
        self._dispatcher = Dispatcher(self._runtime, Heartbeat(name=name, slots=SLOTS, policy="", mode=""), self)
        self.turn = self._dispatcher.leasing
        """Is held while the worker starts looks or leases jobs. `InProcess.skip` takes it to prevent both."""
        self._runtime.clusters.start(probe_on_join=True)
        self._dispatch()  # This sends the first heartbeat, so the ledger knows the worker before the test goes on.

        rounds = [
            lambda: self._dispatcher.take_in_events(block=POLL),
            self._wait_and_dispatch,
            self._look,
            lambda: self._dispatcher.reconcile_fleet(POLL),
            self._deliver,
            lambda: self._dispatcher.copy_to_archive(ARCHIVE_INTERVAL),
        ]
        self._loops = [threading.Thread(target=self._repeat, args=[run_round]) for run_round in rounds]
        for loop in self._loops:
            loop.start()

    def reload(self):
        """Adopt the policy file as it is now, without a restart. Call it after `system.policy`.

        A real worker notices the edit itself, and first waits for the file to settle.
        """
        self._runtime.policy.current = Snapshot.of(load_policy(self._system.policy_file))
        self.beat()

    @property
    def fleet(self):
        return self._runtime.clusters.fleet

    def clusters(self):
        """Return the names of the clusters that this worker knows to be awake. Use it to wait for a discovery."""
        return list(self.fleet.current.clusters)

    def beat(self):
        """Send a heartbeat now, unless the worker has stopped. With it, the worker compares the workers' policies."""
        if not self._stopping.is_set():
            self._dispatcher.send_heartbeat()

    def nudge(self):
        """End the idle pauses, because a look may have become due or a notice may have been posted."""
        self._may_have_looks.set()
        self._may_have_notices.set()

    def output(self):
        """Return the log so far, which all workers and watchers of the system share."""
        return self._system.log.read_text()

    def stop(self):
        """Let the running chains end, and sign off from the ledger. A second call does nothing."""
        if self._stopping.is_set():
            return
        self._stopping.set()
        self.nudge()
        for loop in self._loops:
            loop.join()
        self._pool.shutdown()
        self._runtime.clusters.stop()
        with suppress(DeadheadError):  # The test may have killed Redis.
            self._system.ledger.processes.sign_off(self._name)

    def _repeat(self, run_round):
        while not self._stopping.is_set():
            try:
                run_round()
            except DeadheadError:
                self._stopping.wait(POLL)

    # These loops do their waiting outside `turn`, so that `InProcess.skip` can get it.

    def _look(self):
        with self.turn:
            self._dispatcher.start_due_looks(pause=0)
        self._stopping.wait(0.03)
        self._idle_until(self._may_have_looks)

    def _deliver(self):
        self._dispatcher.start_deliveries(POLL)
        self._idle_until(self._may_have_notices)

    def _idle_until(self, nudged):
        nudged.wait(IDLE_PAUSE)
        nudged.clear()

    def _wait_and_dispatch(self):
        regular_workers_group = ""
        self._system.ledger.scheduler.wait_for_wake_up(regular_workers_group, POLL)
        self._dispatch()

    def _dispatch(self):
        with self.turn:
            if time.monotonic() - self._last_heartbeat > HEARTBEAT:
                self.beat()
                self._last_heartbeat = time.monotonic()
            self._dispatcher.dispatch_due_jobs(block=0)

    # Celery's part.

    @property
    def running(self):
        return len(self.claims)

    def send(self, job, here):
        """Take a leased job from the dispatcher. There is no broker, so every job runs here."""
        self.claims.add(job.lease.claim)
        self._pool.submit(self._run_chain, job)

    def _run_chain(self, job):
        """Run the job's remaining steps in turn, and repeat a step whose retry Celery would have made."""
        try:
            step_name = self._runtime.chains.remaining(job)[0].name
            while step_name:
                self.before_step(step_name)
                ending = execute(self._runtime, step_name, job.id, job.lease.claim)
                self.nudge()
                if ending.failure and ending.failure.is_retried_by_celery:
                    time.sleep(min(ending.failure.delay, LONGEST_COUNTDOWN))
                else:
                    step_name = ending.next_step
        except LeaseLost:
            pass  # The job was cancelled, or is another worker's by now.
        except Exception:
            structlog.get_logger().exception("the chain broke")
        finally:
            self.claims.discard(job.lease.claim)


class ThreadWatcher:
    """The real watcher on a thread. `InProcess.watcher` makes one."""

    def __init__(self, system, clusters):
        self._system = system
        self.watcher = Watcher(follow_policy(), Ledger.open(system.env["DEADHEAD_REDIS_URL"]), clusters)
        """The `Watcher` itself, for a test that asks for its readiness or looks inside it."""

        # The log is shared, so it may already have such a line from an earlier watcher.
        synced_before = self.output().count('"synced"')
        self._thread = threading.Thread(target=self.watcher.run)
        self._thread.start()
        self.wait_until(lambda: self.output().count('"synced"') > synced_before)

    def output(self):
        """Return the log so far, which all workers and watchers of the system share."""
        return self._system.log.read_text()

    def wait_until(self, ready):
        """Wait until `ready()` is true, as the `Process` of a real watcher would."""
        wait_for(ready, "the watcher")

    def stop(self):
        """Stop watching, and wait for the thread to end. Use it to make changes that no watcher sees."""
        self.watcher.stopping.set()
        self._thread.join()
