"""Collects what a step has to tell people beside its results: warnings, requests for approval and blocking causes."""

import threading
from dataclasses import replace

from deadhead.base.times import MINUTE
from deadhead.fleet.owners import approval_command, console_link, owner_of, postpone_command
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj
from deadhead.ledger import Ledger
from deadhead.ledger.blockers import KnownCause
from deadhead.ledger.queue.job import Job
from deadhead.monitoring.labels import labels_for_notices
from deadhead.safety.decision import Decision
from deadhead.safety.records import approval_terms
from deadhead.schema.policy import Policy
from deadhead.schema.results import Notice, Outcome, Result, Topic, Verdict, result_for, with_savings

SHORTEST_BACKOFF = 5
LONGEST_BACKOFF = 10 * MINUTE
"""These two bound the seconds until a blocked object is looked at again."""


class Notices:
    """Collects one step's notices. The guard makes it, and the engine posts what it holds when the step ends."""

    def __init__(self, policy: Policy, ledger: Ledger, job: Job) -> None:
        self._policy = policy
        self._ledger = ledger
        self._job = job
        self.ready: list[Notice] = []
        """The notices that are ready to be posted."""
        self.questions: dict[str, tuple[str, Notice]] = {}
        """For each UID, the terms that an approver is asked about, and the notice that would ask."""
        self._causes: dict[tuple[str, str], KnownCause] = {}
        self._lock = threading.Lock()

    def draft(self, cluster: Cluster, decision: Decision, topic: Topic, verdict: Verdict) -> Notice:
        """Word a notice about the decision's object. Raise Transient if its owner cannot be read for now.

        `verdict` gives the reason and the time to announce, which may differ from the decision's. The caller adds the
        notice to `ready`.
        """
        policy = self._policy
        obj = decision.obj
        owner = decision.owner or owner_of(policy, cluster, obj)
        if topic == "approval":
            command = approval_command(obj, cluster.name)
        else:
            command = postpone_command(policy, cluster.name, obj)
        action = self._job.event.action
        result = result_for(
            action, cluster.name, obj, Outcome.KEPT, verdict.reason, decision.dependents, verdict, owner
        )
        result = with_savings(result, decision.savings)
        link = console_link(policy, cluster.name, obj)
        # In a batch, the object is only an outline, and its verdict has the labels.
        labels = decision.proposal.verdict.labels or labels_for_notices(obj)
        delays_the_deletion = topic == "warned" and verdict.warn_for > 0
        return Notice.of(result, topic, command=command, link=link, labels=labels, promised=delays_the_deletion)

    def note_tripped_breaker(self, obj: Obj, held: Result) -> None:
        link = console_link(self._policy, held.cluster, obj)
        notice = Notice.of(held, "breaker-tripped", due=None, link=link)
        notice.labels = notice.labels or labels_for_notices(obj)
        self.ready.append(notice)

    def ask_for_approval(self, cluster: Cluster, decision: Decision) -> None:
        """Note the question for an approver. The engine announces it unless the record shows that it has been asked."""
        if self._policy.notify:
            # The object has no time to go until someone approves, so the notice names none.
            notice = self.draft(cluster, decision, "approval", replace(decision.verdict, deadline=None))
            terms = approval_terms(decision.obj, decision.verdict)
            self.questions[decision.uid] = (terms, notice)

    def note_blocked(self, result: Result, announce: bool) -> float:
        """Note a blocked object, and return the seconds until its next look.

        The wait is half as long as the cause has existed, within bounds, so a lasting cause is checked less and less
        often. With `announce`, a cause that is new on its cluster is announced once, however many objects it blocks.
        """
        if self._job.event.dry_run:
            return LONGEST_BACKOFF
        cluster = result.cluster
        cause = result.cause or ""
        with self._lock:
            known = self._causes.get((cluster, cause))
            if known is None:
                # The first job to offer its id is chosen to announce the cause. An empty id makes no offer.
                announcer = self._job.id if announce and self._policy.notify else ""
                known = self._ledger.blockers.note(cluster, cause, announcer)
                self._causes[cluster, cause] = known
                if known.to_announce:
                    self.ready.append(_about_its_cause(result))
        age = self._ledger.store.now() - known.since
        return min(max(age / 2, SHORTEST_BACKOFF), LONGEST_BACKOFF)

    def remember_announced_causes(self) -> None:
        """Note in the ledger which causes this step has announced.

        Call this once the notices are stored, so that a crash can repeat an announcement but not lose one.
        """
        for (cluster, cause), known in self._causes.items():
            if known.to_announce:
                self._ledger.blockers.note_announced(cluster, cause)


def _about_its_cause(blocked: Result) -> Notice:
    """Word the one notice for a cause. It is for whoever runs the cluster, and names the first object as an example."""
    reason = f"{blocked.subject} is blocked, and others may be: {blocked.reason}"
    return Notice(topic="blocked", cluster=blocked.cluster, kind="Cause", name=blocked.cause, reason=reason)
