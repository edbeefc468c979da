"""snow apply and snow delete: a dry run through the chain, a question, and then the real thing."""

import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import NoReturn

from deadhead.base.errors import InvalidInput
from deadhead.features.snow import prepare
from deadhead.features.snow.changes import UNCHANGED
from deadhead.features.snow.config import read_objects
from deadhead.features.snow.keys import private_key_path, public_key
from deadhead.schema.events import Event
from deadhead.schema.fields import validate
from deadhead.schema.results import Outcome, exit_status
from producers.cli.app import Format
from producers.cli.fleet import load_snapshot
from producers.cli.output import agrees, finish, note, print_results
from producers.cli.session import Report, open_session
from producers.cli.snow_reading import valid_config


def carry_out(
    action: str, file: Path, cluster: str | None, output: Format, *, dry_run: bool, yes: bool, timeout: float
) -> NoReturn:
    objects, snapshot = read_objects(file), load_snapshot()
    needs_a_key = action == "snow.apply" and bool(valid_config(objects).keyless)
    namespace, name, manifests = prepare(objects)
    with open_session(snapshot) as session, session.ledger.blobs.manifests.reserved(manifests) as digest:
        request = {"action": action, "cluster": cluster, "namespace": namespace, "name": name, "dryRun": dry_run}
        params = {"manifests": digest}
        event = validate(Event, request | {"params": params}, "the request").with_cluster(snapshot.policy)
        confirm, bind = partial(_confirmed, event), partial(_key_params, name)
        report = session.plan_confirm_send(
            event, timeout, yes=yes, worth_sending=_worth_sending, confirm=confirm, bind=bind, needs_plan=needs_a_key
        )
    _finish(report, output)


def _worth_sending(plan: Report) -> bool:
    idle = all(each.outcome in (Outcome.KEPT, Outcome.GONE) for each in plan.results)
    return not (idle or exit_status(plan.results, plan.errors))


def _confirmed(event: Event, plan: Report) -> bool:
    # An apply that changes nothing is still sent: it is what calls off an earlier delete that is held.
    if all(each.reason == UNCHANGED for each in plan.results):
        return True
    with redirect_stdout(sys.stderr):  # Standard output is for the results.
        print_results(plan.results)
    return agrees(f"do this on cluster {event.cluster}")


def _key_params(cluster_name: str, plan: Report) -> dict[str, str]:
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
