"""application.tree: collect an application's roots, expand them on every cluster, and store the tree."""

from pydantic import Field

from deadhead.base.text import counted
from deadhead.base.times import DAY, format_time
from deadhead.features.kubevela import nodes, trees
from deadhead.features.kubevela.clusters import Clusters
from deadhead.features.kubevela.entries import Filter
from deadhead.features.kubevela.listing import Listing
from deadhead.features.kubevela.trackers import APPLICATION
from deadhead.kube.objects import Obj
from deadhead.schema.events import Event
from deadhead.schema.fields import StepData
from deadhead.schema.policy import switched_on
from deadhead.schema.results import Outcome
from workers.engine.chain import Chain
from workers.engine.context import Context
from workers.engine.endings import Continue, Done, Next
from workers.engine.step import step


class Tree(StepData):
    roots: Obj = Field(default={})
    tree: Obj = Field(default={})


@step("tree.collect", Tree, attempts=5)
def collect(ctx: Context[Tree]) -> Next:
    if not ctx.event.name:
        return _start_one_job_each(ctx)
    if isinstance(application := _application(ctx), Done):
        return application
    ctx.data.roots = trees.collect(Clusters.of(ctx.snapshot, ctx.job.cluster), application, Filter()).to_json()
    return Continue()


@step("tree.expand", Tree, attempts=5)
def expand(ctx: Context[Tree]) -> Next:
    now, roots = ctx.now(), Listing(ctx.data.roots["list"], ctx.data.roots["errors"])
    tree = trees.expand(Clusters.of(ctx.snapshot, ctx.job.cluster), roots, Filter(), now)
    ctx.data.tree = {"time": format_time(now)} | tree.to_json()
    return Continue()


@step("tree.store", Tree, attempts=5)
def store(ctx: Context[Tree]) -> Next:
    if isinstance(application := _application(ctx), Done):
        return application
    tree, period = ctx.data.tree, switched_on(ctx.policy.applications).sync_period
    ctx.blobs.trees.put(_blob_name(ctx), tree, keep_for=max(3 * period, DAY))
    size = sum(1 for row in tree["list"] for _ in nodes.walk(row["resourceTree"]))
    ctx.findings.errors += [f"application {ctx.event.namespace}/{ctx.event.name}: {each}" for each in tree["errors"]]
    return Done(ctx.result(application, Outcome.DONE, f"{tree['worstHealth']}: a tree of {counted(size, 'object')}"))


TREE = Chain("application.tree", collect, expand, store)


def _application(ctx: Context[Tree]) -> Obj | Done:
    """An application that has gone takes its tree with it."""
    found = ctx.read(APPLICATION, metadata_only=True)
    if isinstance(found, Done) and found.result and found.result.outcome is Outcome.GONE:
        ctx.blobs.trees.drop(_blob_name(ctx))
    return found


def _start_one_job_each(ctx: Context[Tree]) -> Next:
    """Also for each stored tree, whose application may have gone while nobody watched."""
    listed = ctx.cluster.list(APPLICATION, ctx.event.namespace, metadata_only=True)
    names = {(each["metadata"]["namespace"], each["metadata"]["name"]) for each in listed}
    for stored in ctx.blobs.trees.names():
        cluster, namespace, name = stored.split("/")
        if cluster == ctx.job.cluster and ctx.event.namespace in (None, namespace):
            names.add((namespace, name))
    for namespace, name in sorted(names):
        ctx.children.start(Event(action=ctx.event.action, cluster=ctx.job.cluster, namespace=namespace, name=name))
    return Done()


def _blob_name(ctx: Context[Tree]) -> str:
    return f"{ctx.job.cluster}/{ctx.event.namespace}/{ctx.event.name}"
