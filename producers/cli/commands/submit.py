"""The commands `submit` and `schema`: enqueue one event from a shell, and see what an event may hold."""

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
    from deadhead.fleet.snapshot import Snapshot
    from deadhead.ledger import Ledger


class SchemaName(StrEnum):
    """The schemas that `deadhead schema` can print."""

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
    from deadhead.client.submission import Submission
    from producers.cli.connection import open_ledger, sender_name
    from producers.cli.output import exit_with_results, note
    from producers.cli.session import await_events

    if action is None and file is None:
        raise InvalidInput("name an action, such as pods.collect, or give an event with --file")

    # A flag that is given overrides the same field in the file.
    flags: dict[str, Any] = {
        "action": action,
        "cluster": cluster,
        "namespace": namespace,
        "name": name,
        "uid": uid,
        "params": None if params is None else _parse_params(params),
        "idempotencyKey": idempotency_key,
        "dryRun": dry_run or None,
    }
    fields = _read_event_file(file) if file else {}
    fields = fields | {key: value for key, value in flags.items() if value is not None}
    submission, snapshot = _apply_local_policy(Submission.read(fields))

    with open_ledger() as ledger:
        if snapshot:
            from producers.cli.modes import note_where_it_writes

            note_where_it_writes(snapshot, [submission.event], ledger.policies.in_use(snapshot.policy))
        event_id = submission.send(ledger, sender_name(), fresh=wait)
        has_regular_workers = bool(ledger.processes.policies())
        if not has_regular_workers:
            note(f"No worker is running: event {event_id} waits for one.")
        if wait:
            report = await_events(ledger, [event_id], timeout)
            if report.errors and submission.event.params.get("now"):
                _exit_if_only_terminating(ledger, event_id, output)
        elif output is Format.JSON:
            exit_with_results([], [], output, id=event_id)
        else:
            print(event_id)
            return
    exit_with_results(report.results, report.errors, output, id=event_id)


@app.command(epilog="Example: deadhead schema policy > deadhead.schema.json")
def schema(of: Annotated[SchemaName, typer.Argument(metavar="event|policy", help="Which schema to print.")]) -> None:
    """Print the JSON Schema of an event, or of the policy file."""
    from deadhead.schema.json_schemas import event_schema, policy_schema
    from producers.cli.output import print_json

    print_json(event_schema() if of is SchemaName.EVENT else policy_schema())


def _exit_if_only_terminating(ledger: "Ledger", event_id: str, output: Format) -> None:
    """Print the results and exit with 0 if the cluster has accepted the deletion that was asked for.

    A Namespace can take minutes to go. That the sender stops waiting before then does not make its request fail.
    """
    from deadhead.client.conclusions import Conclusion, conclusion_of
    from producers.cli.output import note, print_json, print_results

    status = ledger.status(event_id)
    if not status or conclusion_of(ledger, status) is not Conclusion.DELETING:
        return
    if output is Format.JSON:
        print_json({"results": [result.model_dump() for result in status.results], "errors": [], "id": event_id})
    else:
        print_results(status.results)
    note(f"The cluster has accepted the deletion, and is still at it: `deadhead jobs {event_id}` shows the rest.")
    raise typer.Exit


def _parse_params(text: str) -> dict[str, Any]:
    from deadhead.base.documents import read_bytes

    return _single_mapping(read_bytes(os.fsencode(text), "--params"), "--params")


def _read_event_file(file: Path) -> dict[str, Any]:
    """Read an event's fields from a file, or from standard input if the file is `-`."""
    from deadhead.base.documents import MAX_BYTES, read_bytes, read_file

    if str(file) != "-":
        return _single_mapping(read_file(file), str(file))

    # One byte over the limit is enough for `read_bytes` to refuse the input as too large.
    content = sys.stdin.buffer.read(MAX_BYTES + 1)
    return _single_mapping(read_bytes(content, "standard input"), "standard input")


def _single_mapping(documents: list[Any], source: str) -> dict[str, Any]:
    """Return the content of the only document. `source` names the input in the error."""
    if len(documents) != 1 or not isinstance(documents[0].value, dict):
        raise InvalidInput(f"{source}: must hold one mapping of keys to values")
    return documents[0].value


def _apply_local_policy(submission: "Submission") -> tuple["Submission", "Snapshot | None"]:
    """Give the event its cluster, that cluster's fingerprint and its mode, by the user's own policy.

    Every other command does that too. But `submit` also works with no policy, and then sends the event as it is.
    Return the policy's snapshot beside the event, if there is a policy.
    """
    from deadhead.base.settings import Settings
    from deadhead.schema.policy import DEFAULT_FILE, load_policy
    from producers.cli.output import note

    has_policy = Settings().policy or DEFAULT_FILE.exists()
    if not has_policy:
        return submission, None

    # These bring in the Kubernetes client, which only a user with a policy needs.
    from deadhead.operations.clusters import find_twins
    from producers.cli.fleet import load_snapshot

    policy = load_policy()
    submission = submission.with_cluster(policy)
    if not policy.enforcing:
        note("Dry run: nothing will be written. Set `mode: enforce` at the top of the policy to act.")

    snapshot = load_snapshot(policy)
    event = submission.event
    cluster = snapshot.cluster(event.cluster or "")
    # A cluster is in dry run if it is so under another name too, so its other names must be known first.
    find_twins(snapshot, [cluster.name])
    dry_run_reason = snapshot.why_dry_run(cluster.name, event.spec.section)
    if dry_run_reason and policy.enforcing:
        note(f"Dry run: nothing will be written, as {dry_run_reason}.")

    dry_run = event.dry_run or bool(dry_run_reason)
    return submission.with_fields(fingerprint=cluster.fingerprint(), dry_run=dry_run), snapshot
