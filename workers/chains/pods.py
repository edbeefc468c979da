"""The chain of `pods.collect`: find dead pods, delete them in batches, and wait until they are gone.

This is the chain to copy for a feature that deletes objects. The rules are in `deadhead.features.pods`, and the work is
done by `workers.deletion`, so each step only joins the two. The steps share a `Batch` as `ctx.data`: `find` fills its
`candidates`, `delete` moves those that are not gone at once to its `leaving`, and `verify` empties that.

A step may run twice, as after a crash, so it must be harmless to repeat.
"""

from deadhead.features.pods import rules
from deadhead.kube.objects import POD
from deadhead.safety.batch import Address, Batch
from deadhead.schema.events import Event
from deadhead.schema.policy.pods import CollectParams, Pods
from workers.deletion import Judge, nothing_leaving, nothing_to_delete
from workers.deletion.delete import delete_candidates
from workers.deletion.find import find_by_addresses, find_by_name, sweep
from workers.deletion.verify import wait_until_gone
from workers.engine.chain import Chain
from workers.engine.context import Context
from workers.engine.endings import Continue, Next
from workers.engine.step import Step, step


@step("pods.find", Batch)
def find(ctx: Context[Batch]) -> Next:
    """Find the dead pods among those that the job is about: one pod, a list of pods, or all pods."""
    scope = rules.scope(ctx.policy)
    bundled_pods = ctx.params(CollectParams).pods or []
    if ctx.event.name:
        return find_by_name(ctx, scope, reason_if_no_rule="it is not dead")

    # The engine gives addresses to a job for object records that are due, and to a batch that retries failed reads.
    # The watcher bundles the names of many pods into one event during a storm.
    addresses = ctx.data.addresses
    if not addresses:
        addresses = [Address(POD.api_version, POD.kind, pod.namespace, pod.name) for pod in bundled_pods]
    if addresses:
        return find_by_addresses(ctx, addresses, scope_of=lambda _api_version, _kind: scope, find_step=find)

    return sweep(ctx, [scope], delete_step=delete)


@step("pods.delete", Batch)
def delete(ctx: Context[Batch]) -> Next:
    """Delete the batch's candidates. A pod that has changed since it was found is judged again."""
    # A job that has taken the shortcut has had no step before this one, so its pod has yet to be read and judged.
    has_taken_the_shortcut = not ctx.job.progress.step
    if has_taken_the_shortcut:
        ending = find.work(ctx)
        if not isinstance(ending, Continue) or nothing_to_delete(ctx):
            return ending
    return delete_candidates(ctx, _make_judge(ctx))


@step("pods.verify", Batch, only_observes=True)
def verify(ctx: Context[Batch]) -> Next:
    """Wait until the deleted pods are gone, and force those that get stuck terminating."""
    # Seed care collects pods on its members, even if the policy has no `pods` section.
    settings = ctx.policy.pods or Pods()
    return wait_until_gone(ctx, settings.stuck_after, escalate=_make_judge(ctx))


def _make_judge(ctx: Context[Batch]) -> Judge:
    """Return the function that judges a pod again, by this step's policy and at the time of the call."""
    scope = rules.scope(ctx.policy)
    return lambda _resource, pod: scope.judge(pod, ctx.now())


def _shortcut(event: Event) -> Step[Batch] | None:
    """Start at `delete` if the event has a pod's UID. Its sender has found the pod, so `find` needs no task.

    This only saves time, and a new feature can do without it.
    """
    return delete if event.name and event.uid else None


COLLECT = Chain(
    "pods.collect",
    find,
    delete.skip_if(nothing_to_delete),
    verify.skip_if(nothing_leaving),
    shortcut=_shortcut,
)
