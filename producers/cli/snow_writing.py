"""The body of `deadhead snow apply` and `snow delete`: a dry run on a worker, a question, and then the real request."""

import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import NoReturn

from deadhead.base.errors import InvalidInput
from deadhead.features.snow import prepare
from deadhead.features.snow.changes import UNCHANGED
from deadhead.features.snow.config import read_objects
from deadhead.features.snow.keys import ensure_key_pair, private_key_path
from deadhead.schema.events import Event
from deadhead.schema.fields import validate
from deadhead.schema.results import Outcome, exit_status
from producers.cli.app import Format
from producers.cli.fleet import load_snapshot
from producers.cli.output import ask_to_confirm, exit_with_results, note, print_results
from producers.cli.session import WorkReport, open_session
from producers.cli.snow_reading import load_valid_config


def run_request(
    action: str, file: Path, cluster: str | None, output: Format, *, dry_run: bool, yes: bool, timeout: float
) -> NoReturn:
    """Carry out `snow.apply` or `snow.delete` for a cluster file, print the results and exit."""
    objects = read_objects(file)
    snapshot = load_snapshot()

    # Only an apply needs a valid file. A config that breaks a rule can still be deleted.
    uses_default_key = False
    if action == "snow.apply":
        uses_default_key = bool(load_valid_config(objects).machines_with_default_key)

    namespace, name, manifests = prepare(objects)
    with open_session(snapshot) as session, session.ledger.manifests.reserved(manifests) as digest:
        fields = {
            "action": action,
            "cluster": cluster,
            "namespace": namespace,
            "name": name,
            "dryRun": dry_run,
            "params": {"manifests": digest},
        }
        event = validate(Event, fields, "the request").with_cluster(snapshot.policy)
        report = session.plan_confirm_send(
            event,
            timeout,
            yes=yes,
            worth_sending=_worth_sending,
            confirm=partial(_confirm_plan, event),
            params_from_plan=partial(_default_key_params, name),
            # Only the plan tells whether a device lacks the default SSH key.
            needs_plan=uses_default_key,
        )
    _exit_with_report(report, output)


def _worth_sending(plan: WorkReport) -> bool:
    """Tell whether the plan has work to do, and has neither failed nor been held."""
    nothing_to_do = all(result.outcome in (Outcome.KEPT, Outcome.GONE) for result in plan.results)
    return not nothing_to_do and exit_status(plan.results, plan.errors) == 0


def _confirm_plan(event: Event, plan: WorkReport) -> bool:
    """Show the plan, and ask the user whether to go on."""
    # An apply that changes nothing needs no question. It is still sent, as it calls off an earlier delete that is held.
    if all(result.reason == UNCHANGED for result in plan.results):
        return True
    with redirect_stdout(sys.stderr):  # Standard output is for the results.
        print_results(plan.results)
    return ask_to_confirm(f"do this on cluster {event.cluster}")


def _default_key_params(cluster_name: str, plan: WorkReport) -> dict[str, str]:
    """Return the param with the public half of the default SSH key, if the plan found a device without that key.

    The key pair is made on this machine if there is none yet. Its private half never leaves the machine.
    """
    device_counts = plan.details.get("defaultKey")
    path = private_key_path(cluster_name)
    if not device_counts or not device_counts["missing"]:
        return {}
    if device_counts["present"] and not path.exists():
        raise InvalidInput(f"some devices have the default SSH key, and the others need the same one: put it at {path}")

    key = ensure_key_pair(path)
    note(f"The default SSH key is in {path}. Keep it: there is no other copy.")
    return {"sshPublicKey": key}


def _exit_with_report(report: WorkReport, output: Format) -> NoReturn:
    """Print the results and exit. An apply also tells what its changes mean for an upgrade."""
    extra_json = {}
    if upgrade := report.details.get("upgrade"):
        extra_json["upgrade"] = upgrade
        for problem in upgrade["forbidden"]:
            note(f"warning: EKS Anywhere will refuse this: {problem}")
        for problem in upgrade["errors"]:
            note(f"warning: {problem}")
    exit_with_results(report.results, report.errors, output, **extra_json)
