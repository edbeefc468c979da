"""The desired state of an environment's job: checked again in every step, and never put over a newer one."""

from typing import Any

from deadhead.errors import DeadheadError, InvalidInput
from deadhead.guard import Withheld
from deadhead.kube.discovery import Discovery
from deadhead.ledger.records import LIFETIME
from deadhead.outcomes import Outcome
from deadhead.policy import Environments
from deadhead.tanka.desired import Desired
from deadhead.tanka.params import ApplyParams
from workers.run import Run

SUPERSEDED = "superseded by a newer request for this environment"


def options(run: Run) -> ApplyParams:
    """A prune's params are a part of an apply's."""
    return run.params(ApplyParams)


def limits(run: Run) -> Environments:
    return run.policy.environments or Environments()


def desired_state(run: Run) -> tuple[Desired, Discovery]:
    stored = run.ledger.shelves.manifests.get(options(run).manifests)
    discovery = run.cluster.discovery(fresh=True)
    try:
        return Desired.on(discovery, stored, run.event.name or "", limits(run)), discovery
    except InvalidInput as error:
        raise refusal(run, str(error)) from None


def refusal(run: Run, problem: str) -> DeadheadError:
    """Raise this for a request that is wrong in itself. A real one is parked, where an operator sees it."""
    run.findings.details["refused"] = problem
    return Withheld(run.job.result(Outcome.FAILED, problem)) if run.guard.dry_run else InvalidInput(problem)


def outdated(run: Run) -> bool:
    """Whether a later request has acted with other manifests, say while this one was held."""
    newest, params = _newest(run), options(run)
    if newest["digest"] == params.manifests:
        return False
    if params.as_of is not None and params.as_of < newest["number"] < run.job.number:
        problem = "other manifests were sent for this environment since the plan was made: plan again"
        raise Withheld(run.job.result(Outcome.FAILED, problem))
    return bool(newest["number"] > run.job.number)


def claim_newest(run: Run) -> None:
    """Jobs for one environment take turns, so no other comes between the read and the write."""
    if run.job.number > _newest(run)["number"]:
        newest = {"number": run.job.number, "digest": options(run).manifests}
        run.ledger.shelves.desired.put(run.job.target, newest, 2 * LIFETIME)


def superseded(run: Run) -> bool:
    """A prune gives way as soon as a newer request waits, since that one may want what this would delete."""
    return run.ledger.jobs.newer_request(run.job, "arrived")


def _newest(run: Run) -> dict[str, Any]:
    return run.ledger.shelves.desired.get(run.job.target) or {"number": 0, "digest": ""}
