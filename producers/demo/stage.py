"""Gives the demo's scenes a sandbox to act on, and the means to narrate and to check."""

import os
import secrets
import shlex
import subprocess
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from rich.text import Text

from deadhead.base.errors import DeadheadError
from deadhead.base.processes import python, wait_for
from deadhead.kube.objects import Resource
from deadhead.ledger import Ledger
from deadhead.ledger.audit import AuditRecord
from deadhead.operations.roles import Grant
from deadhead.sandbox.control_plane import ControlPlane
from deadhead.sandbox.garden import Gardenlet, install_garden
from deadhead.sandbox.redis_server import RedisServer
from deadhead.schema.events import Event
from deadhead.schema.results import Result
from producers.cli.output import make_console, print_results, print_table
from producers.cli.session import await_events

EVENT_TIMEOUT = 30
"""The seconds that a scene waits for the results of an event."""

_SETTINGS_PREFIXES = ("DEADHEAD_", "EKSA_", "CELERY_", "FLOWER_")


class DemoStage:
    """A sandbox cluster with a Redis, which all scenes share.

    `run_demo` makes it. So do the tests of the Helm chart and the kustomize folder, which play scenes under the roles
    that those deploy.
    """

    def __init__(self, folder: Path, stack: ExitStack, *, audit: bool = False) -> None:
        """Start Redis and a cluster with the Gardener stand-in. `audit` turns on the API server's own audit log."""
        self.folder = folder
        self.stack = stack
        """Whatever a scene enters on this stack, such as a stand-in, lasts as long as the demo."""

        redis = stack.enter_context(RedisServer(folder / "redis"))
        self.plane = stack.enter_context(ControlPlane(folder / "cluster", controllers=True, audit=audit))
        self.admin = self.plane.admin
        self.ledger = Ledger.open(redis.url)
        install_garden(self.admin)
        stack.enter_context(Gardenlet(self.admin))

        self.policy_file = folder / "deadhead.yaml"
        self.grants: list[Grant] = []
        """The rights that no policy tells, and that `deadhead policy rbac` leaves to its user to grant."""
        self.env = {
            "DEADHEAD_BACKUP_KEY": secrets.token_hex(32),
            "DEADHEAD_POLICY": str(self.policy_file),
            "DEADHEAD_REDIS_URL": redis.url,
            "KUBECONFIG": str(self.plane.kubeconfig),
        }
        """The environment variables for Deadhead's processes and commands."""

        # Child processes must not inherit the user's own settings, such as the URL of a real webhook.
        for name in list(os.environ):
            if name.startswith(_SETTINGS_PREFIXES):
                del os.environ[name]

    def grant(self, namespace: str, verbs: Iterable[str], *resources: Resource) -> None:
        """Give Deadhead's service account rights that do not follow from the policy. Call this in `prepare`."""
        for resource in resources:
            self.grants += [Grant(namespace, resource.group, resource.plural, "", verb) for verb in verbs]

    def title(self, text: str) -> None:
        make_console().print(Text(f"\n== {text}", "bold cyan"))

    def say(self, text: str) -> None:
        """Print a line at once, so that it comes before the output of the next command."""
        print(text, flush=True)

    def check(self, statement: str, condition: Callable[[], object]) -> None:
        """Wait until the condition is true, and print the statement with a tick. Fail the demo if it stays false."""
        wait_for(condition, f"this to hold: {statement}")
        make_console().print(Text.assemble(("✓ ", "green"), statement))

    def audit_records(self) -> list[AuditRecord]:
        """Return the whole audit log, from the oldest record on."""
        records = list(self.ledger.audit.newest_first())
        records.reverse()
        return records

    def show_writes(self, namespace: str) -> None:
        """Print the audit records of one namespace."""
        records = [record for record in self.audit_records() if record.namespace == namespace]
        rows = [(record.verb, record.name, record.rule, record.evidence) for record in records]
        print_table(("WRITE", "OBJECT", "RULE", "EVIDENCE"), rows)

    def submit(self, action: str, **fields: Any) -> list[Result]:
        """Send an event as another system would, and print and return its results."""
        event_id = self.ledger.stream.append(Event(action=action, **fields), "demo")
        report = await_events(self.ledger, [event_id], EVENT_TIMEOUT)
        print_results(report.results, report.errors)
        return report.results

    def command(self, *arguments: str, status: int = 0) -> None:
        """Run `deadhead` as a person would. Fail the demo unless the command exits with `status`."""
        shown = shlex.join(argument.removeprefix(f"{self.folder}/") for argument in arguments)
        make_console().print(Text(f"$ deadhead {shown}", "bold"))

        command = [str(part) for part in python("producers", *arguments)]
        finished = subprocess.run(command, env=os.environ | self.env, stdin=subprocess.DEVNULL, check=False)
        if finished.returncode != status:
            raise DeadheadError(f"`deadhead {shown}` exited with {finished.returncode}, not {status}")
