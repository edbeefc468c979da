"""clusters, plan and run: one look at the whole fleet."""

import typer

from producers.cli.app import DEFAULT_TIMEOUT, ClusterOption, DryRun, Format, Output, PolicyFile, Timeout, app


@app.command(epilog="Example: deadhead plan -o json")
def plan(cluster: ClusterOption = None, output: Output = Format.TABLE, _policy: PolicyFile = None) -> None:
    """Show what the policy would do now, and why. Writes nothing and needs no Redis."""
    from deadhead.operations.plan import plan
    from producers.cli.fleet import ledger_at_hand, load_snapshot, note_absent, progress
    from producers.cli.output import finish

    note_absent(snapshot := load_snapshot(), cluster)
    with ledger_at_hand(snapshot.policy) as ledger, progress("Planning") as show:
        results, errors = plan(snapshot, cluster, show, ledger)
    finish(results, errors, output)


@app.command(epilog="Example: deadhead run --timeout 10m")
def run(
    cluster: ClusterOption = None,
    dry_run: DryRun = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
    output: Output = Format.TABLE,
    _policy: PolicyFile = None,
) -> None:
    """Sweep once through the real chains, then exit: the CronJob form."""
    from deadhead.features import sweeps
    from deadhead.operations.budgets import with_budgets
    from producers.cli.fleet import load_snapshot, note_absent
    from producers.cli.output import DRY_RUN_MODE, finish, note
    from producers.cli.session import open_session

    note_absent(snapshot := load_snapshot(), cluster)
    events = [event for each in snapshot.chosen(cluster) for event in sweeps(snapshot, each.name)]
    with open_session(snapshot) as session:
        report = session.run([event.model_copy(update={"dry_run": dry_run}) for event in events], timeout)
    if not snapshot.policy.enforcing and report.results:
        note(DRY_RUN_MODE)
    finish(with_budgets(snapshot.policy, report.results), snapshot.gaps(cluster) + report.errors, output)


@app.command(epilog="Example: deadhead clusters -o json")
def clusters(output: Output = Format.TABLE, _policy: PolicyFile = None) -> None:
    """List the fleet: each cluster's source, state and mode. Writes nothing and needs no Redis."""
    from dataclasses import asdict, astuple

    from deadhead.operations.clusters import clusters
    from producers.cli.fleet import load_snapshot, progress
    from producers.cli.output import note, print_json, print_table

    snapshot = load_snapshot()
    with progress("Asking") as show:
        found, errors = clusters(snapshot, show), snapshot.gaps(None)
    if output is Format.JSON:
        print_json({"clusters": [asdict(each) for each in found], "errors": errors})
    else:
        print_table(("NAME", "SOURCE", "STATE", "MODE", "REASON"), map(astuple, found))
        for error in errors:
            note(f"deadhead: {error}")
    raise typer.Exit(int(bool(errors)))
