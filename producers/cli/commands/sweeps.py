"""plan and run: one look at the whole fleet."""

from producers.cli.app import DEFAULT_TIMEOUT, ClusterOption, DryRun, Format, Output, PolicyFile, Timeout, app


@app.command(epilog="Example: deadhead plan -o json")
def plan(cluster: ClusterOption = None, output: Output = Format.TABLE, _policy: PolicyFile = None) -> None:
    """Show what the policy would do now, and why. Writes nothing and needs no Redis."""
    from deadhead.policy import load_policy
    from producers.cli import planning
    from producers.cli.output import finish

    finish(*planning.plan(load_policy(), cluster), output)


@app.command(epilog="Example: deadhead run --timeout 10m")
def run(
    cluster: ClusterOption = None,
    dry_run: DryRun = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
    output: Output = Format.TABLE,
    _policy: PolicyFile = None,
) -> None:
    """Sweep once through the real chains, then exit: the CronJob form."""
    from deadhead.events import sweeps
    from deadhead.foresight import with_budgets
    from deadhead.policy import load_policy
    from deadhead.surveys import shoot_survey
    from producers.cli.output import DRY_RUN_MODE, finish, note
    from producers.cli.session import open_session

    policy = load_policy()
    with open_session(policy) as session:
        only = cluster and session.fleet[cluster].name
        events = [
            each.model_copy(update={"dry_run": dry_run, "namespace": namespace})
            for each in sweeps(policy)
            if only in (None, each.cluster)
            # Running workers may have a wider policy, and must not take shoots that this one's plan never showed.
            for namespace in (shoot_survey(policy).namespaces if each.action == "shoot.retire" else [None])
        ]
        report = session.run(events, timeout)
    if not policy.enforcing and report.results:
        note(DRY_RUN_MODE)
    finish(with_budgets(policy, report.results), report.errors, output)
