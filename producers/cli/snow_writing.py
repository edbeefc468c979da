"""snow apply and snow delete: a dry run through the chain, a question, and then the real thing."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import NoReturn

from deadhead.errors import InvalidInput
from deadhead.events import Event
from deadhead.outcomes import Outcome, exit_status
from deadhead.policy import load_policy
from deadhead.schema import validate
from deadhead.snow.config import read_objects
from deadhead.snow.keys import private_key_path, public_key
from deadhead.snow.request import prepare
from producers.cli.app import Format
from producers.cli.output import DRY_RUN_MODE, NO_TERMINAL, NOT_CONFIRMED, agrees, finish, note, print_results
from producers.cli.session import Report, open_session
from producers.cli.snow_reading import valid_config


def carry_out(
    action: str, file: Path, cluster: str | None, output: Format, *, dry_run: bool, yes: bool, timeout: float
) -> NoReturn:
    objects, policy = read_objects(file), load_policy()
    needs_a_key = action == "snow.apply" and bool(valid_config(objects).keyless)
    namespace, name, manifests = prepare(objects)
    with open_session(policy) as session:
        params = {"manifests": session.ledger.shelves.manifests.put(manifests)}
        request = {"action": action, "cluster": cluster, "namespace": namespace, "name": name, "params": params}
        event = validate(Event, request, "the request").placed(policy)
        writing = policy.enforcing and not dry_run
        if not (writing and yes) or needs_a_key:
            plan = session.run([event.model_copy(update={"dry_run": True})], timeout)
            if not policy.enforcing:
                note(DRY_RUN_MODE)
            if not writing or exit_status(plan.results, plan.errors) or _all_kept_or_gone(plan):
                _finish(plan, output)
            # An apply that changes nothing is still sent: it is what calls off an earlier delete that is held.
            if not (yes or _all_unchanged(plan) or _confirmed(plan, event)):
                _finish(Report(errors=[NOT_CONFIRMED]), output)
            event = event.model_copy(update={"params": params | _key_params(plan, name)})
        report = session.run([event], timeout)
    _finish(report, output)


def _all_kept_or_gone(plan: Report) -> bool:
    return all(each.outcome in (Outcome.KEPT, Outcome.GONE) for each in plan.results)


def _all_unchanged(plan: Report) -> bool:
    return all(each.reason == "unchanged" for each in plan.results)


def _confirmed(plan: Report, event: Event) -> bool:
    with redirect_stdout(sys.stderr):  # Standard output is for the results.
        print_results(plan.results)
    if not sys.stdin.isatty():
        raise InvalidInput(NO_TERMINAL)
    return agrees(f"do this on cluster {event.cluster}")


def _key_params(plan: Report, cluster_name: str) -> dict[str, str]:
    """The public half of the default key, if a device lacks it."""
    devices, path = plan.details.get("defaultKey"), private_key_path(cluster_name)
    if not devices or not devices["missing"]:
        return {}
    if devices["present"] and not path.exists():
        raise InvalidInput(f"some devices have the default SSH key, and the others need the same one: put it at {path}")
    key = public_key(path)
    note(f"The default SSH key is in {path}. Keep it: there is no other copy.")
    return {"sshPublicKey": key}


def _finish(report: Report, output: Format) -> NoReturn:
    upgrade = report.details.get("upgrade")
    if upgrade:
        for problem in upgrade["forbidden"]:
            note(f"warning: EKS Anywhere will refuse this: {problem}")
        for problem in upgrade["errors"]:
            note(f"warning: {problem}")
    finish(report.results, report.errors, output, **({"upgrade": upgrade} if upgrade else {}))
