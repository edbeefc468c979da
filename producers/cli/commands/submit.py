"""submit and schema: enqueue one event from a shell, and see what an event may hold."""

import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from deadhead.base.errors import InvalidInput
from producers.cli.app import (
    DEFAULT_TIMEOUT,
    ClusterOption,
    DryRun,
    Format,
    NamespaceOption,
    Output,
    PolicyFile,
    Timeout,
    app,
)

if TYPE_CHECKING:
    from deadhead.client.submission import Submission


class SchemaName(StrEnum):
    EVENT = "event"
    POLICY = "policy"


@app.command(epilog="Example: deadhead submit pods.collect -n apps --wait")
def submit(
    action: Annotated[str | None, typer.Argument(help="An action, such as pods.collect.")] = None,
    name: Annotated[str | None, typer.Argument(help="The object. Without it, all are swept.")] = None,
    namespace: NamespaceOption = None,
    cluster: ClusterOption = None,
    uid: Annotated[str | None, typer.Option(help="Act on this object only, not on a later one of its name.")] = None,
    params: Annotated[str | None, typer.Option(metavar="JSON", help="The action's parameters.")] = None,
    file: Annotated[
        Path | None, typer.Option("--file", "-f", help="A whole event in JSON or YAML; - is standard input.")
    ] = None,
    idempotency_key: Annotated[str | None, typer.Option(help="The same key is the same job, for a day.")] = None,
    dry_run: DryRun = False,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the results, and exit as they call for.")] = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
    output: Output = Format.TABLE,
    _policy: PolicyFile = None,
) -> None:
    """Enqueue one event for the running workers, and print its id."""
    from deadhead.base.documents import read_bytes
    from deadhead.client.submission import Submission
    from producers.cli.connection import open_ledger, sender
    from producers.cli.output import finish, note
    from producers.cli.session import await_events

    if action is None and file is None:
        raise InvalidInput("name an action, such as pods.collect, or give an event with --file")
    flags: dict[str, Any] = {
        "action": action,
        "cluster": cluster,
        "namespace": namespace,
        "name": name,
        "uid": uid,
        "params": None if params is None else _mapping(read_bytes(os.fsencode(params), "--params"), "--params"),
        "idempotencyKey": idempotency_key,
        "dryRun": dry_run or None,
    }
    event = (_event_in(file) if file else {}) | {key: value for key, value in flags.items() if value is not None}
    submission = _under_local_policy(Submission.read(event))
    with open_ledger() as ledger:
        event_id = submission.send(ledger, sender(), fresh=wait)
        if not ledger.processes.policies():
            note(f"No worker is running: event {event_id} waits for one.")
        if not wait:
            if output is Format.JSON:
                finish([], [], output, id=event_id)
            print(event_id)
            return
        report = await_events(ledger, [event_id], timeout)
    finish(report.results, report.errors, output, id=event_id)


@app.command(epilog="Example: deadhead schema policy > deadhead.schema.json")
def schema(of: Annotated[SchemaName, typer.Argument(metavar="event|policy")]) -> None:
    """Print the JSON Schema of an event, or of the policy file."""
    from deadhead.schema.json_schemas import event_schema, policy_schema
    from producers.cli.output import print_json

    print_json(event_schema() if of is SchemaName.EVENT else policy_schema())


def _event_in(file: Path) -> dict[str, Any]:
    from deadhead.base.documents import MAX_BYTES, read_bytes, read_file

    if str(file) == "-":
        return _mapping(read_bytes(sys.stdin.buffer.read(MAX_BYTES + 1), "standard input"), "standard input")
    return _mapping(read_file(file), str(file))


def _mapping(documents: list[Any], source: str) -> dict[str, Any]:
    if len(documents) != 1 or not isinstance(documents[0].value, dict):
        raise InvalidInput(f"{source}: must hold one mapping of keys to values")
    return documents[0].value


def _under_local_policy(submission: "Submission") -> "Submission":
    """With a policy, the event carries its mode and its idea of the cluster, as every command's does."""
    from deadhead.base.settings import Settings
    from deadhead.schema.policy import DEFAULT_FILE, load_policy
    from producers.cli.output import note

    if not (Settings().policy or DEFAULT_FILE.exists()):
        return submission

    from deadhead.operations.clusters import find_twins
    from producers.cli.fleet import load_snapshot

    submission = submission.with_cluster(policy := load_policy())
    if not policy.enforcing:
        note("Dry run: nothing will be written. Set `mode: enforce` in the policy to act.")
    snapshot, event = load_snapshot(policy), submission.event
    cluster = snapshot.cluster(event.cluster or "")
    find_twins(snapshot, [cluster.name])
    if (why := snapshot.why_dry_run(cluster.name, event.spec.section)) and policy.enforcing:
        note(f"Dry run: nothing will be written, as {why}.")
    if not (dry_run := event.dry_run or bool(why)):
        note(f"Enforcing on {cluster.whereabouts()}")
    return submission.having(fingerprint=cluster.fingerprint(), dry_run=dry_run)
