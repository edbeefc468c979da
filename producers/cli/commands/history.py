"""The commands `audit`, `explain` and `restore`: what happened, why, and how to take it back."""

from typing import Annotated

import typer

from deadhead.base.errors import InvalidInput
from producers.cli.app import (
    DEFAULT_TIMEOUT,
    ClusterOption,
    ClusterSelectorOption,
    DryRun,
    Format,
    NamespaceOption,
    Output,
    PolicyFile,
    Timeout,
    app,
    parse_duration_flag,
)

JobOption = Annotated[str | None, typer.Option("--job", help="The id of a job or an event, with its batches.")]


@app.command(epilog="Example: deadhead audit --kind Shoot --since 2d")
def audit(
    cluster: ClusterOption = None,
    cluster_selector: ClusterSelectorOption = None,
    namespace: NamespaceOption = None,
    kind: Annotated[str | None, typer.Option(help="A kind, such as Shoot.")] = None,
    name: Annotated[str | None, typer.Option(help="An object's name, also of one that went with another.")] = None,
    uid: Annotated[str | None, typer.Option(help="An object's UID.")] = None,
    action: Annotated[str | None, typer.Option(help="An action, such as pods.collect.")] = None,
    sender: Annotated[str | None, typer.Option(help="Who asked, such as watcher.")] = None,
    owner: Annotated[str | None, typer.Option(help="An owner.")] = None,
    rule: Annotated[str | None, typer.Option(help="A rule.")] = None,
    verb: Annotated[str | None, typer.Option(help="A write, such as warn. delete is every way of deleting.")] = None,
    job: JobOption = None,
    since: Annotated[
        float | None, typer.Option(parser=parse_duration_flag, metavar="DURATION", help="No older than this.")
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME|DURATION", help="No later than this time, or than this long ago.")
    ] = None,
    limit: Annotated[int, typer.Option(min=0, help="The newest so many; 0 for all.")] = 100,
    follow: Annotated[bool, typer.Option("--follow", help="Go on with new writes, a line each.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what a dry run would have deleted, instead.")
    ] = False,
    output: Output = Format.TABLE,
    _policy: PolicyFile = None,
) -> None:
    """Show the writes that Deadhead made: who asked, by which rule, and with what result."""
    from itertools import chain

    from deadhead.base.times import parse_time
    from deadhead.ledger.audit import AuditFilter
    from deadhead.ledger.stream_ids import position
    from deadhead.operations import history
    from deadhead.operations.history_pages import first_page, including_contents
    from producers.cli.cluster_names import clusters_with_labels, require_known_cluster
    from producers.cli.connection import open_ledger, todays_prices
    from producers.cli.output import note, note_errors, print_json
    from producers.cli.views.audit import print_audit_records, stream_audit_records

    # The verdicts of dry runs are kept apart from the audit log. Their own verb selects them, as `--dry-run` does.
    if dry_run and verb not in (None, "delete", history.DRY_RUN_VERB):
        raise InvalidInput("a dry run records only what it would delete: leave out --verb")
    if verb == history.DRY_RUN_VERB:
        dry_run = True
    if dry_run and follow:
        raise InvalidInput("--follow is for real writes: leave out --dry-run")
    if until and follow:
        raise InvalidInput("--follow has no end: leave out --until")

    record_filter = AuditFilter(
        cluster=cluster,
        namespace=namespace,
        kind=kind,
        name=name,
        uid=uid,
        action=action,
        sender=sender,
        owner=owner,
        rule=rule,
        verb=history.DRY_RUN_VERB if dry_run else verb,
    )
    with open_ledger() as ledger:
        # `--follow` goes on after this record, so the search stops at it. No record is then shown twice, or missed.
        last_id = ledger.audit.last_id()
        end_time = None
        if until is not None:
            end_time = parse_time(until) or ledger.store.now() - parse_duration_flag(until)

        newest_first = history.records(ledger, record_filter, since, end_time, job=job)
        if selected := clusters_with_labels(ledger, cluster_selector):
            newest_first = (record for record in newest_first if record.cluster in selected)
        if follow:
            newest_first = (record for record in newest_first if position(record.id) <= position(last_id))
        page = first_page(newest_first, limit)
        prices = todays_prices(ledger)
        records = [record.as_shown(prices) for record in reversed(page.records)]
        if not records and not page.errors:
            require_known_cluster(ledger, cluster, reads_archive=not dry_run)

        if follow:
            note_errors(page.errors)
            new_records = including_contents(ledger.audit.follow(last_id), record_filter)
            if selected:
                new_records = (record for record in new_records if record.cluster in selected)
            if job is not None:
                job_ids = ledger.jobs_of(job)
                new_records = (record for record in new_records if record.job in job_ids)
            stream_audit_records(chain(records, (record.as_shown(prices) for record in new_records)), output)
        elif output is Format.JSON:
            print_json({"records": [record.model_dump() for record in records], "errors": page.errors})
        elif records:
            print_audit_records(records)
            if page.next:
                note(f"These are the newest {len(records)}; --limit 0 shows all.")
        elif not page.errors:
            print("No verdict matches." if dry_run else "No write matches.")

    note_errors(page.errors)
    raise typer.Exit(1 if page.errors else 0)


@app.command(epilog="Example: deadhead explain shoot/dev-1 -n garden-dev")
def explain(
    subject: Annotated[str, typer.Argument(metavar="KIND/NAME", help="The object, as in deployment/web.")],
    namespace: NamespaceOption = None,
    cluster: ClusterOption = None,
    cluster_selector: ClusterSelectorOption = None,
    output: Output = Format.TABLE,
    _policy: PolicyFile = None,
) -> None:
    """Say why an object was deleted, or why it is kept and when that will change."""
    from deadhead.operations.explain import explain
    from deadhead.operations.subjects import Subject
    from producers.cli.connection import open_ledger
    from producers.cli.fleet import load_snapshot, progress
    from producers.cli.views.explanation import print_explanation

    snapshot = load_snapshot(selector=cluster_selector, only_reads=True)
    target = Subject.parse(subject, namespace)
    with open_ledger() as ledger:
        with progress("Looking") as show_progress:
            explanation = explain(snapshot, ledger, target, cluster, show_progress, reads_archive=True)
        print_explanation(explanation, output)
    raise typer.Exit(1 if explanation.errors else 0)


@app.command(epilog="Example: deadhead restore configmap/settings -n shop")
def restore(
    subject: Annotated[
        str | None, typer.Argument(metavar="[KIND/NAME]", help="The object that was deleted. Leave it out with --job.")
    ] = None,
    namespace: NamespaceOption = None,
    job: JobOption = None,
    cluster: ClusterOption = None,
    dry_run: DryRun = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
    output: Output = Format.TABLE,
    _policy: PolicyFile = None,
) -> None:
    """Make an object that Deadhead deleted again from its backup, or all that one job deleted. Never overwrites."""
    from deadhead.ledger.audit import AuditFilter
    from deadhead.ledger.results import failures_first
    from deadhead.operations.restore import manifests_to_apply, prepare_restore
    from deadhead.operations.subjects import Subject
    from deadhead.schema.results import Outcome
    from producers.cli.fleet import load_snapshot
    from producers.cli.output import exit_with_results, note, print_manifests
    from producers.cli.session import open_session

    if (subject is None) == (job is None):
        raise InvalidInput("give either KIND/NAME or --job")
    target = None if subject is None else Subject.parse(subject, namespace, cluster)

    with open_session(load_snapshot()) as session:
        events, without_backup, search_errors = prepare_restore(
            session.ledger, target, job, AuditFilter(cluster=cluster, namespace=namespace)
        )
        events = [event.model_copy(update={"dry_run": dry_run}) for event in events]
        report = session.run(events, timeout)
        if session.has_its_own_worker and any(result.outcome is Outcome.HELD for result in report.results):
            note(
                "No worker stays to go on with this restore. Start one, or run this command again when nothing holds "
                "it. `deadhead jobs` lists the queued restore, and `deadhead cancel` takes it back."
            )

    # Roles and bindings that Deadhead has no right to recreate are printed, so that the user can apply them.
    manifests = manifests_to_apply(report.details)
    if manifests and output is not Format.JSON:
        print_manifests(manifests)
    results = failures_first(report.results + without_backup)
    exit_with_results(results, search_errors + report.errors, output, manifests=manifests)
