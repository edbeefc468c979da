"""pods.collect: find dead pods, delete them in batches, and see them gone."""

from deadhead.features import pods
from deadhead.kube.objects import POD
from deadhead.safety.batch import Address, Batch
from deadhead.schema.policy.pods import CollectParams, Pods
from workers.deletion import Judge, nothing_leaving, nothing_to_delete
from workers.deletion.delete import remove
from workers.deletion.find import by_name, by_names, sweep
from workers.deletion.verify import await_gone
from workers.engine.chain import Chain
from workers.engine.context import Context
from workers.engine.endings import Continue, Next
from workers.engine.step import step


@step("pods.find", Batch)
def find(ctx: Context[Batch]) -> Next:
    scope, bundle = pods.scope(ctx.policy), ctx.params(CollectParams).pods or ()
    if ctx.event.name:
        return by_name(ctx, scope, otherwise="it is not dead")
    if named := ctx.data.addresses or [
        Address(POD.api_version, POD.kind, each.namespace, each.name) for each in bundle
    ]:
        return by_names(ctx, named, lambda *_: scope, find)
    return sweep(ctx, [scope], delete)


@step("pods.delete", Batch)
def delete(ctx: Context[Batch]) -> Next:
    if not ctx.job.progress.step:  # The job has taken the shortcut.
        found = find.work(ctx)
        if not isinstance(found, Continue) or nothing_to_delete(ctx):
            return found
    return remove(ctx, _judge(ctx))


@step("pods.verify", Batch, observes=True)
def verify(ctx: Context[Batch]) -> Next:
    return await_gone(ctx, (ctx.policy.pods or Pods()).stuck_after, escalate=_judge(ctx))


COLLECT = Chain(
    "pods.collect",
    find,
    delete.skip_if(nothing_to_delete),
    verify.skip_if(nothing_leaving),
    # Whoever knows a pod's UID has found it. Reading it again needs no task of its own.
    shortcut=lambda event: delete if event.name and event.uid else None,
)


def _judge(ctx: Context[Batch]) -> Judge:
    scope = pods.scope(ctx.policy)
    return lambda _, pod: scope.judge(pod, ctx.now())
