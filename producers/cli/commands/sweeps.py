"""plan and run: one look at the whole fleet."""

from producers.cli.app import DEFAULT_TIMEOUT, ClusterOption, DryRun, Format, Output, PolicyFile, Timeout, app


@app.command(epilog="Example: deadhead plan -o json")
def plan(cluster: ClusterOption = None, output: Output = Format.TABLE, _policy: PolicyFile = None) -> None:
    """Show what the policy would do now, and why. Writes nothing and needs no Redis."""
    from deadhead.fleet.snapshot import load_snapshot
    from deadhead.operations.plan import plan
    from producers.cli.output import finish

    finish(*plan(load_snapshot(), cluster), output)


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
    from deadhead.fleet.foresight import with_budgets
    from deadhead.fleet.snapshot import load_snapshot
    from producers.cli.output import DRY_RUN_MODE, finish, note
    from producers.cli.session import open_session

    snapshot = load_snapshot()
    events = [event for each in snapshot.chosen(cluster) for event in sweeps(snapshot, each.name)]
    with open_session(snapshot) as session:
        report = session.run([event.model_copy(update={"dry_run": dry_run}) for event in events], timeout)
    if not snapshot.policy.enforcing and report.results:
        note(DRY_RUN_MODE)
    finish(with_budgets(snapshot.policy, report.results), report.errors, output)
