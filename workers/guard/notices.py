"""What the guard has to tell people, and the promise that an owner is warned before anything goes."""

from dataclasses import replace

from deadhead.base.times import MINUTE, format_time
from deadhead.fleet.dependents import Dependents
from deadhead.fleet.owners import approval_command, console_link, hidden_owner, owner_of, postpone_command
from deadhead.kube.objects import Obj
from deadhead.ledger import Ledger
from deadhead.ledger.queue.job import route_job_id
from deadhead.schema.policy import Policy
from deadhead.schema.results import Notice, Outcome, Topic, Verdict, result_for

DELIVERY_RECHECK = MINUTE


class Notices:
    """One step's."""

    def __init__(self, policy: Policy, ledger: Ledger, action: str) -> None:
        self._policy, self._ledger, self._action = policy, ledger, action
        self.given: list[Notice] = []
        """What no result shows: warnings, stages, approvals that are wanted, and breakers that have tripped."""

    def draft(self, dependents: Dependents, obj: Obj, topic: Topic, why: Verdict) -> Notice:
        policy, cluster, counts, command = self._policy, dependents.cluster, {}, None
        owner = why.owner
        if topic != "breaker-tripped":
            owner = owner or owner_of(policy, cluster, obj)
            asks = topic == "approval"
            command = approval_command(obj, cluster.name) if asks else postpone_command(policy, cluster.name, obj)
            counts = dependents.counts_for(obj, policy, why.deadline or self._ledger.store.now())
        result = result_for(self._action, cluster.name, obj, Outcome.KEPT, why.reason, counts, why, owner)
        link, promised = console_link(policy, cluster.name, obj), topic == "warned" and why.warn_for > 0
        return Notice.of(result, topic, command=command, link=link, promised=promised)

    def unkept_promise(self, dependents: Dependents, obj: Obj, why: Verdict) -> Verdict | None:
        """Where its owner has a route: why `obj` must wait for `warnFor`, and until when. It may give a new warning."""
        if not (why.warn_for and (notify := self._policy.notify) and notify.warns):
            return None
        owner, now = owner_of(self._policy, dependents.cluster, obj), self._ledger.store.now()
        soon = replace(why, owner=owner, due=now + min(why.warn_for, DELIVERY_RECHECK), deadline=None)
        if refusal := hidden_owner(self._policy, dependents.cluster, obj):
            return replace(soon, reason=f"its owner must be warned, and its namespace cannot be read: {refusal}")
        about = result_for("", dependents.cluster.name, obj, Outcome.HELD, "", owner=owner)
        if not (required := notify.must_be_warned(about)):
            return None
        receipt, whom = self._ledger.outbox.receipt(about.uid or ""), f"owner {owner}" if owner else "its route"
        if not receipt or receipt.owner != owner or required - receipt.delivered.keys():
            self.given.append(self.draft(dependents, obj, "warned", replace(soon, deadline=now + why.warn_for)))
            return replace(soon, reason=f"no warning has reached {whom} yet, so one is sent first")
        if pending := min((each for each in required if not receipt.delivered[each]), default=None):
            sender = self._ledger.jobs.get(route_job_id(pending))
            problem = f": {sender.problem}" if sender and sender.problem else " yet"
            return replace(soon, reason=f"its warning has not been delivered to {whom}{problem}")
        if now < (goes := (reached := max(receipt.delivered[each] for each in required)) + why.warn_for):
            reason = f"its warning reached {whom} at {format_time(reached)}, and stands until {format_time(goes)}"
            return replace(soon, reason=reason, due=goes, deadline=goes)
        return None
