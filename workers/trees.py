"""application.tree: collect an application's roots, expand them on every cluster, and store the tree."""

from deadhead.events import Event
from deadhead.guard import Withheld
from deadhead.kube.objects import Obj
from deadhead.kubevela import nodes, trees
from deadhead.kubevela.clusters import Clusters
from deadhead.kubevela.entries import Filter
from deadhead.kubevela.listing import Listing
from deadhead.kubevela.trackers import APPLICATION
from deadhead.outcomes import Outcome
from deadhead.policy import Applications
from deadhead.text import counted
from deadhead.times import DAY, format_time
from workers.chain import Chain, Next, Proceed, Rest, step
from workers.run import Run


@step("tree.collect", attempts=5, backoff="1s")
def collect(run: Run) -> Next:
    if not run.event.name:
        return _start_one_job_each(run)
    roots = trees.collect(Clusters(run.cluster, run.fleet), _application(run), Filter())
    run.data["roots"] = roots.to_json()
    return Proceed()


@step("tree.expand", attempts=5, backoff="1s")
def expand(run: Run) -> Next:
    now, roots = run.now(), Listing(run.data["roots"]["list"], run.data["roots"]["errors"])
    tree = trees.expand(Clusters(run.cluster, run.fleet), roots, Filter(), now)
    run.data["tree"] = {"time": format_time(now)} | tree.to_json()
    return Proceed()


@step("tree.store", attempts=5, backoff="1s")
def store(run: Run) -> Next:
    application, tree = _application(run), run.data["tree"]
    period = (run.policy.applications or Applications()).sync_period
    run.ledger.shelves.trees.put(_shelf_name(run), tree, keep_for=max(3 * period, DAY))
    size = sum(1 for row in tree["list"] for _ in nodes.walk(row["resourceTree"]))
    run.report(application, Outcome.DONE, f"{tree['worstHealth']}: a tree of {counted(size, 'object')}")
    run.findings.errors += [f"application {run.event.namespace}/{run.event.name}: {each}" for each in tree["errors"]]
    return Rest()


Chain("application.tree", collect, expand, store)


def _application(run: Run) -> Obj:
    """An application that has gone takes its tree with it."""
    try:
        return run.read(APPLICATION, metadata_only=True)
    except Withheld as stop:
        if stop.result.outcome is Outcome.GONE:
            run.ledger.shelves.trees.drop(_shelf_name(run))
        raise


def _start_one_job_each(run: Run) -> Next:
    """Also for each stored tree, whose application may have gone while nobody watched."""
    listed = run.cluster.list(APPLICATION, run.event.namespace, metadata_only=True)
    names = {(each["metadata"]["namespace"], each["metadata"]["name"]) for each in listed}
    for stored in run.ledger.shelves.trees.names():
        cluster, namespace, name = stored.split("/")
        if cluster == run.job.cluster and run.event.namespace in (None, namespace):
            names.add((namespace, name))
    for namespace, name in sorted(names):
        run.start(Event(action=run.event.action, cluster=run.job.cluster, namespace=namespace, name=name))
    return Rest()


def _shelf_name(run: Run) -> str:
    return f"{run.job.cluster}/{run.event.namespace}/{run.event.name}"
