"""What a step has to tell people beside its results: warnings, requests for approval, and causes that block."""

import threading
from dataclasses import replace

from deadhead.base.times import MINUTE
from deadhead.fleet.owners import approval_command, console_link, owner_of, postpone_command
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj
from deadhead.ledger import Ledger
from deadhead.ledger.blockers import KnownCause
from deadhead.ledger.queue.job import Job
from deadhead.ledger.queue.storage import LIFETIME
from deadhead.safety.decision import Decision
from deadhead.safety.records import approval_terms
from deadhead.schema.policy import Policy
from deadhead.schema.results import Notice, Outcome, Result, Topic, Verdict, result_for

SHORTEST_BACKOFF = 5
LONGEST_BACKOFF = 10 * MINUTE
"""The bounds on the time until a blocked object is looked at again."""


class Notices:
    """Collects one step's notices. The guard makes it, and the engine posts what it holds when the step ends."""

    def __init__(self, policy: Policy, ledger: Ledger, job: Job) -> None:
        self._policy = policy
        self._ledger = ledger
        self._job = job
        self.given: list[Notice] = []
        self._questions: dict[str, dict[str, object]] = {}
        """What an approver is asked about each UID, where that has not been announced yet."""
        self._causes: dict[tuple[str, str], KnownCause] = {}
        self._lock = threading.Lock()

    def draft(self, cluster: Cluster, decision: Decision, topic: Topic, why: Verdict) -> Notice:
        """Word a notice about the decision's object. Raise Transient if its owner cannot be read for now."""
        policy, obj = self._policy, decision.obj
        owner = decision.owner or owner_of(policy, cluster, obj)
        if topic == "approval":
            command = approval_command(obj, cluster.name)
        else:
            command = postpone_command(policy, cluster.name, obj)
        action = self._job.event.action
        result = result_for(action, cluster.name, obj, Outcome.KEPT, why.reason, decision.dependents, why, owner)
        link = console_link(policy, cluster.name, obj)
        return Notice.of(result, topic, command=command, link=link, promised=topic == "warned" and why.warn_for > 0)

    def note_tripped_breaker(self, obj: Obj, held: Result) -> None:
        link = console_link(self._policy, held.cluster, obj)
        self.given.append(Notice.of(held, "breaker-tripped", due=None, link=link))

    def ask_for_approval(self, cluster: Cluster, decision: Decision) -> None:
        """Store what the approver is asked, and announce it unless that was done for the same rule and deadline."""
        blobs, uid = self._ledger.blobs, decision.uid
        if decision.record.approval:  # It was given for another rule or deadline.
            self._ledger.void_approvals(uid)
        notice = self.draft(cluster, decision, "approval", replace(decision.verdict, deadline=None))
        terms = approval_terms(decision.obj, decision.verdict)
        earlier = blobs.asked.get(uid) or {}
        announced = bool(earlier.get("announced")) and earlier.get("terms", terms) == terms
        question = notice.model_dump(include={"reason", "rule", "dependents"})
        question |= {"terms": terms, "announced": announced, "at": self._ledger.store.now()}
        blobs.asked.put(uid, question, LIFETIME)
        if self._policy.notify and not announced:
            self.given.append(notice)
            self._questions[uid] = question

    def note_blocked(self, result: Result, announce: bool) -> float:
        """Note a blocked object, and return the seconds until its next look: half of its cause's age, within bounds.

        With `announce`, a cause that is new on its cluster is announced once, however many objects it blocks.
        """
        cause = result.cluster, result.cause or ""
        if self._job.event.dry_run:
            return LONGEST_BACKOFF
        with self._lock:
            if cause not in self._causes:
                announcer = self._job.id if announce and self._policy.notify else ""
                self._causes[cause] = self._ledger.blockers.note(*cause, announcer)
                if self._causes[cause].to_announce:
                    self.given.append(_about_its_cause(result))
        age = self._ledger.store.now() - self._causes[cause].since
        return min(max(age / 2, SHORTEST_BACKOFF), LONGEST_BACKOFF)

    def remember_announcements(self) -> None:
        """Call this once the notices are stored, so that a crash can repeat an announcement but not lose one."""
        for uid, question in self._questions.items():
            if self._ledger.blobs.asked.has(uid):  # Its object may have been rescued in the meantime.
                self._ledger.blobs.asked.put(uid, question | {"announced": True}, LIFETIME)
        for cause, known in self._causes.items():
            if known.to_announce:
                self._ledger.blockers.note_announced(*cause)


def _about_its_cause(blocked: Result) -> Notice:
    """Word the one notice for a cause. It is for whoever runs the cluster, and names the first object as an example."""
    reason = f"{blocked.subject} is blocked, and others may be: {blocked.reason}"
    return Notice(topic="blocked", cluster=blocked.cluster, kind="Cause", name=blocked.cause, reason=reason)
