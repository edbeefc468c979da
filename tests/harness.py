"""Deadhead as its users run it: a policy file, separate processes, and events on a real Redis."""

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

_AT_ONE_MOMENT = """
local next_look = redis.call('ZRANGE', 'deadhead:objects:groups', 0, 0, 'WITHSCORES')[2]
local found = {redis.call('XLEN', 'deadhead:events'), next_look or 'inf'}
for _, name in ipairs(redis.call('KEYS', 'deadhead:queue:job:*')) do found[#found + 1] = redis.call('GET', name) end
return found
"""


@dataclass
class Command:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def outcomes(self):
        return {result["name"]: result["outcome"] for result in self.json["results"]}


def deadhead(*arguments, env=None, stdin=b"", cwd=None):
    """Runs the command to its end. No run may show a traceback."""
    command = [str(part) for part in python("producers", *arguments)]
    done = subprocess.run(command, env=os.environ | (env or {}), input=stdin, cwd=cwd, capture_output=True, timeout=200)
    assert b"Traceback" not in done.stderr, done.stderr.decode()
    return Command(done.returncode, done.stdout.decode(), done.stderr.decode())


def outcomes(status):
    return {result.name: result.outcome for result in status.results}


def start_afresh(ledger):
    """Empties Redis, and in the same breath tells the running processes that this is no loss."""
    ledger.store.redis.pipeline().flushall().set("deadhead:lost-accepted", 2**40).execute()


class System:
    def __init__(self, plane, redis_url, folder, stack, quiet=False):
        self.folder, self.ledger, self._stack = folder, Ledger.open(redis_url), stack
        self.policy_file = folder / "deadhead.yaml"
        self.env = {
            "DEADHEAD_POLICY": str(self.policy_file),
            "DEADHEAD_REDIS_URL": redis_url,
            "KUBECONFIG": str(plane.kubeconfig),
        }
        self.processes, self._quiet = [], quiet

    def policy(self, mode="enforce", via=None, **sections):
        """Writes the policy for processes started from now on. `via` is a proxy or plane for the default cluster."""
        clusters = {"clusters": {"default": {"kubeconfig": str(via.kubeconfig)}}} if via else {}
        self.policy_file.write_text(yaml.safe_dump({"mode": mode, **clusters, **sections}))

    def start(self, name, command, env=None):
        process = Process(name, command, self.folder / f"{name}-{len(self.processes)}.log", self.env | (env or {}))
        self.processes.append(process)
        if not self._quiet:
            self._stack.callback(lambda: print(f"--- {name}\n{process.output()[-6000:]}"))
        self._stack.callback(process.kill)
        return process

    def workers(self, count, *flags, env=None):
        # Celery's own command would take the code in the working folder before that on PYTHONPATH.
        app = ["workers"] if "PYTHONPATH" in (env or {}) else ["celery", "-A", "workers"]
        command = python(*app, "worker", "--without-mingle", *flags)
        started = [self.start("worker", command, env) for _ in range(count)]
        for process in started:
            process.wait_until(lambda process=process: "worker ready" in process.output())
        return started

    def worker(self, *flags, env=None):
        return self.workers(1, *flags, env=env)[0]

    def skewed(self, seconds, module, *arguments):
        """Starts `workers` or `producers` on a host whose clock is that far ahead."""
        script = f"import time; real = time.time; time.time = lambda: real() + {seconds}; import {module}.__main__"
        return self.start(f"skewed-{module}", [sys.executable, "-P", "-c", script, *arguments])

    def watcher(self, *flags, env=None):
        process = self.start("watcher", python("producers", "watch", *flags), env)
        process.wait_until(lambda: '"synced"' in process.output())
        return process

    def cli(self, *arguments, env=None, stdin=b""):
        return deadhead(*arguments, env=self.env | (env or {}), stdin=stdin, cwd=self.folder)

    def send(self, action, **fields):
        """XADD, as any other system would. `fields` are the event's JSON keys."""
        return self.ledger.store.redis.xadd("deadhead:events", {"json": json.dumps({"action": action, **fields})})

    def until(self, event_id, reached, timeout=60):
        """The event's status, once `reached(status)` holds."""

        def look():
            status = self.ledger.status(event_id)
            return status if status and reached(status) else None

        try:
            return wait_for(look, f"event {event_id}", timeout)
        except Exception:
            print(self.ledger.status(event_id))
            raise

    def settled(self, event_id, timeout=60):
        return self.until(event_id, lambda status: status.settled, timeout)

    def do(self, action, **fields):
        return self.settled(self.send(action, **fields))

    def rest(self):
        """Waits until only time or a person can change any job or record."""

        def quiet():
            backlog, next_look, *records = self.ledger.store.redis.eval(_AT_ONE_MOMENT, 0)
            jobs = map(Job.model_validate_json, records)
            if backlog or float(next_look) <= time.time():
                return False
            return not any(job.state.active or (job.due or math.inf) <= time.time() for job in jobs)

        wait_for(quiet, "the workers to rest", 90)

    def start_afresh(self):
        start_afresh(self.ledger)

    def audit(self):
        return list(reversed(list(self.ledger.audit.newest_first())))

    def events(self):
        """What is on the stream, while no worker reads it."""
        entries = self.ledger.store.redis.xrange("deadhead:events")
        return [Event.model_validate_json(fields["json"]) for _, fields in entries]

    def clocks(self):
        """Return each running clock, by its object's UID and its own name."""
        stored = (
            raw for group in self.ledger.objects.groups() for raw in self.ledger.objects.stored_in(group).values()
        )
        return {
            (record.place.uid, name): clock for record in map(decode, stored) for name, clock in record.clocks.items()
        }
