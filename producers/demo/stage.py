"""What a scene plays on: the sandbox, and the means to narrate and to check."""

import os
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
from deadhead.operations.roles import Grant
from deadhead.sandbox.control_plane import ControlPlane
from deadhead.sandbox.garden import Gardenlet, install_garden
from deadhead.sandbox.redis_server import RedisServer
from deadhead.schema.events import Event
from deadhead.schema.results import Result
from producers.cli.output import console, print_results, print_table
from producers.cli.session import await_events


class Stage:
    def __init__(self, folder: Path, stack: ExitStack, *, audit: bool = False) -> None:
        """What a scene enters on `stack` lasts as long as the demo."""
        self.folder, self.stack = folder, stack
        redis = stack.enter_context(RedisServer(folder / "redis"))
        self.plane = stack.enter_context(ControlPlane(folder / "cluster", controllers=True, audit=audit))
        self.admin, self.ledger = self.plane.admin, Ledger.open(redis.url)
        install_garden(self.admin)
        stack.enter_context(Gardenlet(self.admin))
        self.policy_file = folder / "deadhead.yaml"
        self.grants: list[Grant] = []
        """The rights that no policy tells, and that `deadhead policy rbac` leaves to its user to grant."""
        self.env = {
            "DEADHEAD_POLICY": str(self.policy_file),
            "DEADHEAD_REDIS_URL": redis.url,
            "KUBECONFIG": str(self.plane.kubeconfig),
        }
        # The user's own settings, a webhook for one, have no place here.
        for name in [name for name in os.environ if name.startswith(("DEADHEAD_", "EKSA_", "CELERY_", "FLOWER_"))]:
            del os.environ[name]

    def grant(self, namespace: str, verbs: Iterable[str], *resources: Resource) -> None:
        self.grants += [Grant(namespace, kind.group, kind.plural, "", verb) for kind in resources for verb in verbs]

    def title(self, text: str) -> None:
        console().print(Text(f"\n== {text}", "bold cyan"))

    def say(self, text: str) -> None:
        print(text, flush=True)

    def check(self, claim: str, holds: Callable[[], object]) -> None:
        """Fails the demo unless `holds` comes true."""
        wait_for(holds, f"this to hold: {claim}")
        console().print(Text.assemble(("✓ ", "green"), claim))

    def show_writes(self, namespace: str) -> None:
        records = [each for each in self.ledger.audit.newest_first() if each.namespace == namespace][::-1]
        print_table(("WRITE", "OBJECT", "RULE", "EVIDENCE"), [(r.verb, r.name, r.rule, r.evidence) for r in records])

    def submit(self, action: str, **fields: Any) -> list[Result]:
        """Sends an event as another system would, and prints what came of it."""
        event_id = self.ledger.stream.append(Event(action=action, **fields), "demo")
        report = await_events(self.ledger, [event_id], 30)
        print_results(report.results, report.errors)
        return report.results

    def command(self, *arguments: str, status: int = 0) -> None:
        """Runs `deadhead` as a person would."""
        shown = shlex.join(argument.removeprefix(f"{self.folder}/") for argument in arguments)
        console().print(Text(f"$ deadhead {shown}", "bold"))
        command = [str(part) for part in python("producers", *arguments)]
        found = subprocess.run(command, env=os.environ | self.env, stdin=subprocess.DEVNULL, check=False).returncode
        if found != status:
            raise DeadheadError(f"`deadhead {shown}` exited with {found}, not {status}")
