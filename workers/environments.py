"""environment.apply and environment.prune: make a cluster match what Tanka has rendered."""

from deadhead.outcomes import Outcome
from deadhead.times import MINUTE
from workers.applying import apply_all, preview, unapplied
from workers.chain import Chain, Next, Proceed, Rest, step
from workers.desired_states import SUPERSEDED, claim_newest, desired_state, options, outdated, superseded
from workers.pruning import Pruning
from workers.removal import Doomed, await_gone
from workers.run import Run

STUCK_AFTER = 2 * MINUTE


@step("environment.apply", attempts=6, backoff="1s")
def apply(run: Run) -> Next:
    desired, _ = desired_state(run)
    if run.guard.dry_run:
        ending = preview(run, desired)
    elif outdated(run):
        for wanted in unapplied(run, desired).values():
            run.report(wanted.manifest, Outcome.KEPT, f"not applied: {SUPERSEDED}")
        return _give_way(run)
    else:
        claim_newest(run)
        ending = apply_all(run, desired)
    return ending or (Proceed() if options(run).prune else Rest())


@step("environment.find", attempts=6, backoff="1s")
def find(run: Run) -> Next:
    pruning = Pruning(run)
    if run.guard.dry_run:
        pruning.show(pruning.find())
        return Rest()
    if superseded(run) or outdated(run):
        return _give_way(run)
    # A later pass goes on with what the first has found, so it deletes nothing that was not shown.
    if "doomed" not in run.data:
        doomed = [each.stored() for each in pruning.find()]
        claim_newest(run)
        run.data.update(doomed=doomed, going=sorted(pruning.going))
    return Proceed() if run.data["doomed"] or run.data.get("leaving") else Rest()


@step("environment.delete", attempts=8, backoff="1s")
def delete(run: Run) -> Next:
    return Pruning(run).delete()


@step("environment.verify", attempts=8, backoff="1s")
def verify(run: Run) -> Next:
    return await_gone(run, STUCK_AFTER)


Chain("environment.apply", apply, find, delete, verify)
Chain("environment.prune", find, delete, verify)


def _give_way(run: Run) -> Next:
    for stored in run.data.pop("doomed", ()):
        run.report(Doomed.load(stored).obj, Outcome.KEPT, SUPERSEDED)
    run.conclude(Outcome.KEPT, SUPERSEDED)
    return Proceed(verify) if run.data.get("leaving") else Rest()
