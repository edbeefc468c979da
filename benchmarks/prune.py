"""Finding the orphans among 2,000 labelled objects: `deadhead prune --dry-run` against Tanka's kubectl commands.

For Tanka, only kubectl is timed, with a warm discovery cache. Deadhead is timed three ways: the search alone, from
reading the YAML to the orphans; the whole command with a worker running; and the command with no Redis
or worker.
"""

import json
import os
import subprocess
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

import yaml

from benchmarks.measure import alternate, sandbox, target, timed
from deadhead.base.binaries import fetch_binary
from deadhead.base.processes import Process, python
from deadhead.features.tanka.desired import Desired
from deadhead.features.tanka.orphans import OrphanRule
from deadhead.features.tanka.request import LABEL
from deadhead.features.tanka.search import search
from deadhead.features.tanka.sources import load
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj
from deadhead.kube.provenance import LAST_APPLIED
from deadhead.ledger import Ledger
from deadhead.sandbox.admin import in_parallel
from deadhead.sandbox.control_plane import ControlPlane
from deadhead.sandbox.redis_server import RedisServer
from deadhead.schema.policy.environments import Environments

OBJECTS = 2000
ORPHANS = 100
NAMESPACES = 10
ENVIRONMENT = "benchmark"

_POD = {"metadata": {"labels": {"app": "a"}}, "spec": {"containers": [{"name": "app", "image": "app"}]}}
_BODIES: list[Obj] = [
    {"apiVersion": "v1", "kind": "ConfigMap", "data": {"settings": "x" * 500}},
    {"apiVersion": "v1", "kind": "ServiceAccount"},
    {"apiVersion": "v1", "kind": "Service", "spec": {"ports": [{"port": 80}]}},
    {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "spec": {"selector": {"matchLabels": {"app": "a"}}, "template": _POD},
    },
]


def _manifest(number: int) -> Obj:
    metadata = {"namespace": f"team-{number % NAMESPACES}", "name": f"o{number}", "labels": {LABEL: ENVIRONMENT}}
    return _BODIES[number % len(_BODIES)] | {"metadata": metadata}


def _as_applied(manifest: Obj) -> Obj:
    return manifest | {"metadata": manifest["metadata"] | {"annotations": {LAST_APPLIED: json.dumps(manifest)}}}


def _output(command: Sequence[object], env: dict[str, str]) -> str:
    arguments = [str(each) for each in command]
    return subprocess.run(arguments, env=env, capture_output=True, text=True, check=True).stdout


def _with_kubectl(plane: ControlPlane, desired: Path, env: dict[str, str]) -> set[str]:
    kubectl = [fetch_binary("kubectl"), f"--cache-dir={plane.folder / 'kubectl'}"]
    _output([*kubectl, "api-resources", "--cached", "--output=wide"], env)
    # Listing ComponentStatus makes the server probe components that the sandbox does not run.
    kinds = [str(each) for each in plane.admin.cluster.discovery().preferred("list") if each.kind != "ComponentStatus"]
    known = _output([*kubectl, "get", "-o", "json", "-f", desired, "--ignore-not-found"], env)
    flags = ["--all-namespaces", f"-l={LABEL}={ENVIRONMENT}", "--show-managed-fields"]
    labelled = _output([*kubectl, "get", "-o", "json", ",".join(kinds), *flags], env)
    uids = [{each["metadata"]["uid"] for each in json.loads(listed)["items"]} for listed in (labelled, known)]
    return uids[0] - uids[1]


def _with_deadhead(desired: Path, env: dict[str, str]) -> set[str]:
    report = json.loads(_output(python("producers", "prune", str(desired), "--dry-run", "-o", "json"), env))
    return {each["uid"] for each in report["results"] if each["outcome"] == "would-delete"}


def _with_the_search_alone(plane: ControlPlane, desired: Path) -> set[str]:
    cluster, limits = Cluster.connect("sandbox", plane.kubeconfig), Environments()
    discovery = cluster.discovery()
    rule = OrphanRule(Desired.on(discovery, load(desired).objects, ENVIRONMENT, limits), limits, everywhere=False)
    found = search(cluster, discovery, rule.desired, limits)
    return {obj["metadata"]["uid"] for _, obj in found.labelled if rule.judge(obj)}


def main() -> None:
    with sandbox() as plane, ExitStack() as stack:
        for number in range(NAMESPACES):
            plane.admin.namespace(f"team-{number}")
        manifests = [_manifest(number) for number in range(OBJECTS)]
        planted = in_parallel(plane.admin.create, map(_as_applied, manifests))
        orphans = {each["metadata"]["uid"] for each in planted[:ORPHANS]}
        desired, policy = plane.folder / "desired.yaml", plane.folder / "deadhead.yaml"
        desired.write_text(yaml.safe_dump_all(manifests[ORPHANS:]))
        policy.write_text("environments: {}")
        env = {name: value for name, value in os.environ.items() if not name.startswith("DEADHEAD_")} | {
            "KUBECONFIG": str(plane.kubeconfig),
            "DEADHEAD_POLICY": str(policy),
            "XDG_STATE_HOME": str(plane.folder / "state"),
        }
        _output([fetch_binary("kubectl"), f"--cache-dir={plane.folder / 'kubectl'}", "api-resources"], env)
        redis = stack.enter_context(RedisServer(plane.folder / "redis"))
        deployed = env | {"DEADHEAD_REDIS_URL": redis.url}
        worker = Process("the worker", python("workers", "worker"), plane.folder / "worker.log", deployed)
        stack.callback(worker.kill)
        worker.wait_until(Ledger.open(redis.url).processes.workers)

        def case(find: Callable[[], set[str]]) -> Callable[[], float]:
            def checked() -> None:
                if (found := find()) != orphans:
                    raise SystemExit(f"found {len(found)} orphans, which are not the {ORPHANS} that were planted")

            return lambda: timed(checked)

        print(f"Finding {ORPHANS} orphans among {OBJECTS:,} labelled objects")
        seconds = alternate(
            {
                "kubectl": case(lambda: _with_kubectl(plane, desired, env)),
                "the search alone": case(lambda: _with_the_search_alone(plane, desired)),
                "the command, with a worker running": case(lambda: _with_deadhead(desired, deployed)),
                "the command alone": case(lambda: _with_deadhead(desired, env)),
            }
        )
    kubectl = seconds.pop("kubectl")
    for way, its in seconds.items():
        target(f"{way}: times faster than kubectl", kubectl / its, at_least=5 if way == "the command alone" else 3)


if __name__ == "__main__":
    main()
