"""Deadhead as its users run it: a policy file, separate processes, and events on a real Redis.

A test drives a `System` in four moves:

    system.policy(pods={})                                      # Write the policy.
    system.worker()                                             # Start what the test needs.
    status = system.do("pods.collect", namespace=namespace)     # Send an event, and wait for its job.
    assert outcomes(status) == {"evicted": "deleted"}           # Look at the results, and at the cluster.

The work is asynchronous, so wait for proof and never for a length of time. `settled` and `until` wait for one event,
`rest` waits for all work, and `wait_for` in `deadhead.base.processes` waits for anything else.

`tests/in_process.py` has a faster subclass, which most tests use.
"""

import json
import math
import os
import subprocess
import sys
import time
from dataclasses import dataclass

import yaml

from deadhead.base.processes import Process, python, wait_for
from deadhead.ledger import Ledger
from deadhead.ledger.objects.encoding import decode
from deadhead.ledger.queue.job import Job
from deadhead.schema.events import Event

BACKUP_KEY = "the-backup-key-of-every-test-system"
LOG_TAIL = 6000
"""How many characters from the end of each log are shown with a failed test."""

_READ_ALL_WORK = """
local next_look = redis.call('ZRANGE', 'deadhead:objects:groups', 0, 0, 'WITHSCORES')[2]
local found = {redis.call('XLEN', 'deadhead:events'), next_look or 'inf'}
for _, name in ipairs(redis.call('KEYS', 'deadhead:queue:job:*')) do found[#found + 1] = redis.call('GET', name) end
return found
"""
"""A Lua script that returns the number of waiting events, the time of the next look, and then every job.

It reads them at one moment. Separate reads could miss work that is just passing from the stream or a record to a job.
"""


@dataclass
class Command:
    """A `deadhead` command that has ended. `System.cli` and `deadhead` return one."""

    status: int
    """The exit status."""
    stdout: str
    stderr: str

    @property
    def json(self):
        """The parsed output of a command that ran with `-o json`."""
        return json.loads(self.stdout)

    @property
    def outcomes(self):
        """Each object's outcome by the object's name, for a command that printed results with `-o json`."""
        return {result["name"]: result["outcome"] for result in self.json["results"]}


def deadhead(*arguments, env=None, stdin=b"", cwd=None):
    """Run a `deadhead` command as a process, and return its `Command`. Fail the test if it shows a traceback.

    Use it where the test has no `System`. `env` is added to the test's own environment.
    """
    command = [str(part) for part in python("producers", *arguments)]
    environment = os.environ | (env or {})
    finished = subprocess.run(command, env=environment, input=stdin, cwd=cwd, capture_output=True, timeout=200)
    assert b"Traceback" not in finished.stderr, finished.stderr.decode()
    return Command(finished.returncode, finished.stdout.decode(), finished.stderr.decode())


def outcomes(status):
    """Return each object's outcome in an event's status, by the object's name, such as `{"web": "deleted"}`."""
    return {result.name: result.outcome for result in status.results}


def start_afresh(ledger):
    """Empty Redis, without the hold on all deletions that follows a loss of data.

    The same transaction records that a person has accepted every loss, so no running process can see one without that.
    """
    far_future = 2**40
    transaction = ledger.store.redis.pipeline()
    transaction.flushall()
    transaction.set("deadhead:lost-accepted", far_future)
    transaction.execute()


class System:
    """One installation of Deadhead, on one control plane and one Redis.

    The `system` fixture makes one for each test, and the chaos run and the benchmarks make their own. Use it rather
    than `InProcess` where the test is about Celery, signals, start-up, or a process that dies.
    """

    def __init__(self, plane, redis_url, folder, stack, quiet=False):
        """Start nothing yet. When `stack` closes, each process is killed and, unless `quiet`, its log is printed."""
        self.folder = folder
        """Holds the policy and the logs. Commands run here, and a policy's relative paths start here."""
        self.ledger = Ledger.open(redis_url)
        """The test's own connection to the ledger, to look at jobs and records or to change them."""
        self.policy_file = folder / "deadhead.yaml"
        self.env = {
            "DEADHEAD_BACKUP_KEY": BACKUP_KEY,
            "DEADHEAD_POLICY": str(self.policy_file),
            "DEADHEAD_REDIS_URL": redis_url,
            "KUBECONFIG": str(plane.kubeconfig),
        }
        """The environment variables that every process and command gets."""
        self.processes = []
        """Every process that was started, including those that have ended."""
        self._stack = stack
        self._quiet = quiet

    # Setting up and starting.

    def policy(self, mode="enforce", via=None, **sections):
        """Write the policy file anew, with each keyword as a section, such as `pods={}`.

        Call it before anything is started. `via` is a proxy or another control plane, to which the cluster `default`
        then leads.
        """
        policy = {"mode": mode}
        if via:
            policy["clusters"] = {"default": {"kubeconfig": str(via.kubeconfig)}}
        self.policy_file.write_text(yaml.safe_dump(policy | sections))

    def start(self, name, command, env=None):
        """Start any program with this system's environment, and return its `Process` without waiting for it.

        Use it for what has no method here, such as the HTTP API. `name` names the log file.
        """
        log_file = self.folder / f"{name}-{len(self.processes)}.log"
        process = Process(name, command, log_file, self.env | (env or {}))
        self.processes.append(process)
        if not self._quiet:
            self._stack.callback(lambda: print(f"--- {name}\n{process.output()[-LOG_TAIL:]}"))
        self._stack.callback(process.kill)
        return process

    def workers(self, count, *flags, env=None):
        """Start several Celery workers at once, and return their processes when all are ready. `flags` are Celery's."""
        # Celery's own command would take the code in the working folder before that on PYTHONPATH.
        app = ["workers"] if "PYTHONPATH" in (env or {}) else ["celery", "-A", "workers"]
        command = python(*app, "worker", "--without-mingle", *flags)
        started = [self.start("worker", command, env) for _ in range(count)]
        for process in started:
            process.wait_until(lambda process=process: "worker ready" in process.output())
        return started

    def worker(self, *flags, env=None):
        """Start one Celery worker, and return its process when it is ready. Events wait on the stream until then."""
        [process] = self.workers(1, *flags, env=env)
        return process

    def skewed(self, seconds, module, *arguments):
        """Start the module `workers` or `producers` as on a host whose system clock is `seconds` ahead.

        Return its process without waiting for it.
        """
        script = f"import time; real = time.time; time.time = lambda: real() + {seconds}; import {module}.__main__"
        return self.start(f"skewed-{module}", [sys.executable, "-P", "-c", script, *arguments])

    def watcher(self, *flags, env=None):
        """Start `deadhead watch`, and return its process when its first watch has synced. Others may still be listing.

        Use it where a change in the cluster is to start the work. Otherwise send the event yourself, with `do`.
        """
        process = self.start("watcher", python("producers", "watch", *flags), env)
        process.wait_until(lambda: '"synced"' in process.output())
        return process

    # Asking for work, and waiting for it.

    def cli(self, *arguments, env=None, stdin=b""):
        """Run a `deadhead` command to its end, and return its `Command`. The exit status is for the test to check."""
        return deadhead(*arguments, env=self.env | (env or {}), stdin=stdin, cwd=self.folder)

    def send(self, action, **fields):
        """Add an event to the stream, as any other system would, and return its id without waiting.

        `fields` are the event's JSON keys, and are not validated. Use it rather than `do` to act while the job runs.
        """
        event = {"action": action, **fields}
        return self.ledger.store.redis.xadd("deadhead:events", {"json": json.dumps(event)})

    def until(self, event_id, reached, timeout=60):
        """Wait until `reached(status)` is true of the event's status, and return that status.

        Use it for a state other than the next settled one. After `timeout` seconds, print the last status and fail.
        """

        def status_if_reached():
            status = self.ledger.status(event_id)
            return status if status and reached(status) else None

        try:
            return wait_for(status_if_reached, f"event {event_id}", timeout)
        except Exception:
            print(self.ledger.status(event_id))
            raise

    def settled(self, event_id, timeout=60):
        """Wait until only time or a person can take the event's work further, and return its status.

        The job need not have finished: it may also be held, sleeping, stuck or parked.
        """
        return self.until(event_id, lambda status: status.settled, timeout)

    def do(self, action, **fields):
        """Send an event as `send` does, and return its settled status. This is the usual way to have work done."""
        return self.settled(self.send(action, **fields))

    def rest(self):
        """Wait until only time or a person can change any job or record. A worker must be running.

        Use it before asserting that something has not happened. It knows nothing of a change in the cluster for which
        the watcher has not yet sent an event.
        """
        wait_for(self._is_at_rest, "the workers to rest", timeout=90)

    def _is_at_rest(self):
        waiting_events, next_look, *stored_jobs = self.ledger.store.redis.eval(_READ_ALL_WORK, 0)
        if waiting_events or float(next_look) <= time.time():
            return False
        for job in map(Job.model_validate_json, stored_jobs):
            is_due = (job.due or math.inf) <= time.time()
            if job.state.active or is_due:
                return False
        return True

    # Looking into Redis, and emptying it.

    def start_afresh(self):
        """Empty Redis, without the hold that follows a loss of data. Use it to play several cases on one system."""
        start_afresh(self.ledger)

    def audit(self):
        """Return all audit records, the oldest first. Use them to see what Deadhead has written, or tried to."""
        newest_first = list(self.ledger.audit.newest_first())
        return list(reversed(newest_first))

    def events(self):
        """Return the events that wait on the stream, the oldest first.

        Use it to see what a producer has sent, while no worker runs: a worker removes the events that it has read.
        """
        entries = self.ledger.store.redis.xrange("deadhead:events")
        return [Event.model_validate_json(fields["json"]) for _, fields in entries]

    def clocks(self):
        """Return each running clock under the key `(its object's UID, its name)`. Use it to wait for one to start."""
        clocks = {}
        for group in self.ledger.objects.groups():
            for record in map(decode, self.ledger.objects.stored_in(group).values()):
                for name, clock in record.clocks.items():
                    clocks[record.place.uid, name] = clock
        return clocks
