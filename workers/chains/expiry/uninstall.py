"""The steps that uninstall a Helm release, or all releases of a Namespace and then that Namespace.

| Step | Does |
|---|---|
| `uninstall.several` | Uninstalls a share of many releases in turn. Any that needs more gets a job of its own |
| `uninstall.pre-delete` | Runs the `pre-delete` hooks. A job starts here only if its rule runs hooks |
| `uninstall.delete` | Deletes the release's objects, and also its records unless `post-delete` hooks are to run |
| `uninstall.post-delete` | Runs those hooks, and then deletes the records |

`expire.verify` then follows each object that is slow to go.

Every step reads the release, judges it and gets a Decision anew. The newest record goes last, and its status is never
changed. So a release that is half uninstalled is still a release: another job can finish it, and so can
`helm uninstall`, and `helm upgrade` makes it whole again.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from deadhead.base.errors import Conflict, Gone, NoAnswer, OutdatedDecision, Permanent, Transient
from deadhead.base.text import counted
from deadhead.kube.helm.decoding import POST_DELETE, PRE_DELETE
from deadhead.kube.helm.reading import reread_release
from deadhead.kube.helm.releases import RELEASE, is_release
from deadhead.kube.objects import Obj, cache_key, describe, describe_finalizers, dig, proves_gone, terminating
from deadhead.safety.batch import Candidate
from deadhead.safety.decision import Decision, DecisionState
from deadhead.safety.evidence import Uninstall
from deadhead.safety.outlines import outline_of
from deadhead.safety.safeguards import hooks_setting
from deadhead.schema.events import Event
from deadhead.schema.results import Outcome, Result, Verdict
from workers.chains.expiry.hooks import HookOverdue, HookRunner
from workers.chains.expiry.judging import ExpiryBatch, StepJudge, early_request, step_judge
from workers.chains.expiry.notices import announce_deletions, warn
from workers.deletion import nothing_to_delete
from workers.engine.context import Context
from workers.engine.endings import Continue, Done, Held, Next, RequeueAfter
from workers.engine.step import step
from workers.guard import WriteDenied

MANY_RELEASES = 16
SHARED_JOBS = 6
"""That many releases or more are dealt out to this many jobs, as a job costs about as much as a small uninstall."""
OVERDUE_HOOK_RECHECK = 60
"""A hook that has passed its time limit is looked at again after this many seconds."""


def hand_over_releases(ctx: Context[ExpiryBatch], candidates: list[Candidate]) -> list[Candidate]:
    """Leave the Helm releases to other jobs, which decide on them. Return the other candidates.

    A release in dry run stays with its batch, as nothing more than a decision is made about it.
    """
    releases = []
    others = []
    for candidate in candidates:
        if is_release(candidate.obj) and not ctx.guard.in_dry_run(ctx.cluster, candidate.verdict):
            releases.append(candidate)
        else:
            others.append(candidate)

    if len(releases) < MANY_RELEASES:
        for candidate in releases:
            hand_over(ctx, candidate)
    else:
        for share in range(SHARED_JOBS):
            ctx.children.start_batch(several, ExpiryBatch(candidates=releases[share::SHARED_JOBS]))
    return others


def hand_over(ctx: Context[ExpiryBatch], candidate: Candidate) -> None:
    """Start the job that uninstalls a candidate. Its batch holds that one candidate until the uninstall is over."""
    resource, namespace, name = candidate.place
    params: Obj = {"apiVersion": resource.api_version, "kind": resource.kind}
    batch = ExpiryBatch(candidates=[candidate])
    if request := early_request(ctx):
        params["now"] = True
        batch.uid_was_added = not request.names_a_uid
    event = Event(
        action=ctx.event.action,
        cluster=ctx.job.cluster,
        namespace=namespace,
        name=name,
        uid=candidate.uid,
        params=params,
    )
    first_step = pre_delete if hooks_setting(ctx.policy, candidate.verdict) == "run" else delete
    ctx.children.hand_over(event, first_step, batch)


@step("uninstall.several", ExpiryBatch)
def several(ctx: Context[ExpiryBatch]) -> Next:
    with step_judge(ctx, warn, deleting=True) as judge:
        for candidate in list(ctx.data.candidates):
            try:
                is_settled = _try_without_waiting(ctx, judge, candidate)
            except NoAnswer:
                raise  # The cluster itself is away, so the whole step is retried.
            except (WriteDenied, Conflict, Gone, Permanent, Transient):
                is_settled = False  # Its own job meets the same obstacle, and deals with it.
            if not is_settled:
                hand_over(ctx, candidate)
                _take_out(ctx, candidate)
    return Continue()


@step("uninstall.pre-delete", ExpiryBatch)
def pre_delete(ctx: Context[ExpiryBatch]) -> Next:
    return _if_still_allowed(ctx, lambda removal: removal.run_hooks(PRE_DELETE) or Continue())


@step("uninstall.delete", ExpiryBatch)
def delete(ctx: Context[ExpiryBatch]) -> Next:
    def work(removal: _Removal) -> Next:
        # A new policy, or a new release in the Namespace, may have brought hooks since this job began.
        if waiting := removal.run_hooks(PRE_DELETE):
            return waiting
        removal.delete_objects()
        if not _with_hooks_to_run(ctx, removal.decision, POST_DELETE):
            removal.finish()
        return Continue()

    return _if_still_allowed(ctx, work)


@step("uninstall.post-delete", ExpiryBatch)
def post_delete(ctx: Context[ExpiryBatch]) -> Next:
    def work(removal: _Removal) -> Next:
        # The first two do nothing, unless a Namespace has got another release since the last step.
        if waiting := removal.run_hooks(PRE_DELETE):
            return waiting
        removal.delete_objects()
        if waiting := removal.run_hooks(POST_DELETE):
            return waiting
        removal.finish()
        return Continue()

    return _if_still_allowed(ctx, work)


STEPS = (several, *(later.skip_if(nothing_to_delete) for later in (pre_delete, delete, post_delete)))


def _try_without_waiting(ctx: Context[ExpiryBatch], judge: StepJudge, earlier: Candidate) -> bool:
    """Uninstall a release that may still go and has no hooks to run. Return False for any other."""
    obj = _read_again(ctx, judge, earlier)
    if not obj or cache_key(obj) != earlier.uid or terminating(obj):
        _end_without_its_object(ctx, earlier, obj)
        return True
    verdict = judge.judge_again(RELEASE, obj)
    if not (verdict and verdict.delete):
        return False
    candidate = ctx.candidate(RELEASE, obj, verdict)
    decision = ctx.decide(obj, candidate.verdict)
    has_hooks_to_run = any(_with_hooks_to_run(ctx, decision, event) for event in (PRE_DELETE, POST_DELETE))
    if decision.state is not DecisionState.ALLOWED or has_hooks_to_run:
        return False
    removal = _Removal(ctx, candidate, decision)
    removal.delete_objects()
    removal.finish()
    return True


def _read_again(ctx: Context[ExpiryBatch], judge: StepJudge, earlier: Candidate) -> Obj | None:
    if not is_release(earlier.obj):
        return ctx.cluster.get(*earlier.place)
    scope = judge.scope_of(RELEASE.api_version, RELEASE.kind)
    return reread_release(ctx.cluster, earlier.obj, metadata_only=not scope or scope.metadata_only)


def _take_out(ctx: Context[ExpiryBatch], candidate: Candidate) -> None:
    """Take a candidate out of the job's batch, and forget its progress."""
    ctx.data.candidates = [other for other in ctx.data.candidates if other.uid != candidate.uid]
    ctx.data.begun = []
    ctx.data.removed = []


def _if_still_allowed(ctx: Context[ExpiryBatch], work: Callable[["_Removal"], Next]) -> Next:
    """Judge the job's object again, and do a step's work if it may still go. Turn what stops that into an ending."""
    if not ctx.data.candidates:  # The job was started again when only its last objects were still leaving.
        return Continue()
    [earlier] = ctx.data.candidates
    with step_judge(ctx, warn, deleting=True) as judge:
        obj = _read_again(ctx, judge, earlier)
        if not obj or cache_key(obj) != earlier.uid or terminating(obj):
            return _end_without_its_object(ctx, earlier, obj)
        verdict = judge.judge_again(earlier.resource, obj)
    if not (verdict and verdict.delete):
        verdict = verdict or Verdict(delete=False, rule="", reason="no TTL or rule applies to it now")
        result, _ = ctx.record_staying(obj, verdict)
        return Done(_with_progress(ctx, result))

    candidate = ctx.candidate(earlier.resource, obj, verdict)
    decision = ctx.decide(obj, candidate.verdict)
    try:
        return work(_Removal(ctx, candidate, decision))
    except WriteDenied as denial:
        result = denial.result
        judge.void_if_protected(obj, result.rule)
        if result.uid != candidate.uid:  # The write was about one of its parts.
            result = ctx.result(obj, result.outcome, result.reason, verdict)
            denial = replace(denial, decision=decision)
        return ctx.end_as_denied(replace(denial, result=_with_progress(ctx, result)))
    except OutdatedDecision:
        raise
    except (Conflict, Gone) as change:
        # Only a job that falls due anew is sure to get evidence which shows the change.
        return RequeueAfter(problem=str(change))
    except Permanent as error:
        result = _with_progress(ctx, ctx.result(obj, Outcome.FAILED, str(error), candidate.verdict))
        # A job that waits on keeps its sender's request to delete the object now, which a later look would not have.
        is_final = not isinstance(error, HookOverdue)
        ctx.recorder.refused(obj, result, for_good=is_final)
        return Done(result) if is_final else Held(result, ctx.now() + OVERDUE_HOOK_RECHECK)


def _end_without_its_object(ctx: Context[ExpiryBatch], candidate: Candidate, obj: Obj | None) -> Next:
    """Report an object that has gone, is going or has been replaced. `obj` has its name now."""
    if obj and cache_key(obj) == candidate.uid:
        ctx.data.leaving.append(replace(candidate, deleted_at=ctx.now()))
    elif obj:
        reason = (
            "it has been deployed again" if is_release(obj) else f"another object, {cache_key(obj)}, has its name now"
        )
        ctx.findings.add(_with_progress(ctx, ctx.result(candidate.obj, Outcome.REPLACED, reason)))
    elif ctx.data.begun or ctx.guard.was_deleted_by_an_earlier_attempt(candidate.uid):
        ctx.report(candidate.obj, Outcome.DELETED, candidate.verdict.reason, candidate.verdict)
    else:
        ctx.report(candidate.obj, Outcome.GONE, "it no longer exists", candidate.verdict)
    _take_out(ctx, candidate)
    return Continue()


def _shows_it_gone(reply: Obj, part: Obj) -> bool:
    """Tell whether the reply to a DELETE proves that the object is gone.

    For some core kinds, such as Services, the reply is the object itself. One that stays has a time of deletion then.
    """
    is_the_object = part["apiVersion"] == "v1" and dig(reply, "metadata", "uid") == cache_key(part)
    return proves_gone(reply, cache_key(part)) or (is_the_object and not terminating(reply))


def _with_progress(ctx: Context[ExpiryBatch], result: Result) -> Result:
    """Add to the result of an uninstall that stops half-way what has gone by then."""
    if not ctx.data.removed:
        return result
    progress = f"its uninstall has deleted {counted(len(ctx.data.removed), 'object')} so far, which a backup has"
    return result.model_copy(update={"reason": f"{result.reason}; {progress}"})


def _with_hooks_to_run(ctx: Context[ExpiryBatch], decision: Decision, event: str) -> list[Uninstall]:
    """Return those of the decision's releases that have hooks for the event, if the policy has them run."""
    if hooks_setting(ctx.policy, decision.verdict) != "run":
        return []
    return [
        uninstall
        for uninstall in decision.uninstalls
        if any(hook.event == event for hook in uninstall.installation.hooks)
    ]


class _Removal:
    """Does one step's share of an uninstall, under one decision. Making it raises WriteDenied unless that allows it."""

    def __init__(self, ctx: Context[ExpiryBatch], candidate: Candidate, decision: Decision) -> None:
        self._ctx = ctx
        self.candidate = candidate
        self.decision = decision
        self._uninstaller = ctx.guard.uninstaller(ctx.cluster, decision)
        self._require_rights()
        if not ctx.data.begun:
            for runner in (*self._hook_runners(PRE_DELETE), *self._hook_runners(POST_DELETE)):
                runner.require_creatable()

    def run_hooks(self, event: str) -> RequeueAfter | None:
        """Take the event's hooks as far as they go now. Return the step's ending if one is still running."""
        for runner in self._hook_runners(event):
            if waiting_for := runner.advance():
                return RequeueAfter(problem=f"waiting for {waiting_for}")
        return None

    def delete_objects(self) -> None:
        for uninstall in self.decision.uninstalls:
            if cache_key(uninstall.release) not in self._ctx.data.begun:
                self._uninstaller.begin(uninstall)
                self._ctx.data.begun.append(cache_key(uninstall.release))
            for part in uninstall.installation.objects:
                if not self._delete_part(uninstall, part):
                    self._follow_if_still_there(uninstall, part)

    def finish(self) -> None:
        """Delete each release's records, and then the Namespace if that is the job's object."""
        ctx = self._ctx
        for uninstall in self.decision.uninstalls:
            are_gone = [self._delete_part(uninstall, record) for record in uninstall.installation.records]
            decision = self.decision.about_release(uninstall)
            ctx.guard.dependents[decision.uid] = decision.dependents
            if all(are_gone):
                ctx.report(uninstall.release, Outcome.DELETED, decision.verdict.reason, decision.verdict)
            else:
                self._follow(Candidate(RELEASE, uninstall.release, decision.verdict))

        if not is_release(self.candidate.obj):
            ctx.guard.delete(ctx.cluster, self.candidate.resource, self.decision)
            self._follow(self.candidate)
        _take_out(ctx, self.candidate)
        announce_deletions(ctx, [self.candidate])

    def _delete_part(self, uninstall: Uninstall, part: Obj) -> bool:
        """Delete an object or a record, unless that has been done. Return False if it may still be there."""
        uid = cache_key(part)
        if uid in self._ctx.data.removed:
            return True
        is_gone = not terminating(part)
        if not terminating(part):
            with suppress(Gone):
                is_gone = _shows_it_gone(self._uninstaller.delete_part(uninstall, part), part)
        self._ctx.data.removed.append(uid)
        return is_gone

    def _follow_if_still_there(self, uninstall: Uninstall, part: Obj) -> None:
        """Have an object followed that a finalizer holds. As with Helm, the release does not wait for it."""
        cluster = self._ctx.cluster
        resource = cluster.resource(part["apiVersion"], part["kind"])
        namespace = part["metadata"].get("namespace")
        if not is_release(self.candidate.obj) and namespace == self.candidate.obj["metadata"]["name"]:
            return  # Its Namespace is followed.
        live = cluster.find(resource, namespace, part["metadata"]["name"], metadata_only=True)
        if live and cache_key(live) == cache_key(part):
            verdict = replace(self.candidate.verdict, reason=f"it is a part of {describe(uninstall.release)}")
            self._follow(Candidate(resource, live, verdict))

    def _follow(self, candidate: Candidate) -> None:
        """Leave an object whose deletion has been accepted to `expire.verify`."""
        ctx = self._ctx
        dependents = ctx.guard.dependents.get(candidate.uid, {})
        reason = f"{candidate.verdict.reason}; {describe_finalizers(candidate.obj)}"
        ctx.report(candidate.obj, Outcome.DELETING, reason, candidate.verdict)
        ctx.data.leaving.append(
            replace(candidate, obj=outline_of(candidate.obj), deleted_at=ctx.now(), dependents=dependents)
        )

    def _hook_runners(self, event: str) -> list[HookRunner]:
        return [
            HookRunner(self._ctx, self._uninstaller, uninstall, event, self.candidate.verdict)
            for uninstall in _with_hooks_to_run(self._ctx, self.decision, event)
        ]

    def _require_rights(self) -> None:
        """Raise Permanent if the account may not delete every part, so that no release is left half uninstalled."""
        cluster = self._ctx.cluster
        readings = self._ctx.decider.readings(cluster)
        for uninstall in self.decision.uninstalls:
            installation = uninstall.installation
            for part in (*installation.objects, *installation.records):
                resource = cluster.resource(part["apiVersion"], part["kind"])
                namespace = part["metadata"].get("namespace")
                right = {"verb": "delete", "group": resource.group, "resource": resource.plural, "namespace": namespace}
                if not readings.read(("may", *right.values()), partial(cluster.allows, right)).value:
                    problem = f"Deadhead's account may not delete {describe(part)}, so nothing more of the release goes"
                    raise Permanent(f"{problem}: grant `delete` on {resource}", 403)
