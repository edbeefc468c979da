"""What Argo CD, Flux or Helm manages is left to it. The releases are installed by the real helm."""

import pytest

from deadhead.kube.objects import SECRET, Resource
from tests.chains.safety.objects import CONTAINERS, EXPIRED, by_name
from tests.harness import outcomes
from tests.helm import job as job_template

JOB = Resource("batch/v1", "Job", "jobs")
JOB_SPEC = {"template": {"spec": {"restartPolicy": "Never", "containers": CONTAINERS}}}
FLUX = {"kustomize.toolkit.fluxcd.io/name": "apps", "kustomize.toolkit.fluxcd.io/namespace": "flux-system"}


def tracked_by_argo_cd(kind, namespace, name):
    """Return the annotation by which Argo CD's Application `shop` tracks that object."""
    return {"argocd.argoproj.io/tracking-id": f"shop:/{kind}:{namespace}/{name}"}


@pytest.fixture
def install(helm):
    """Give a function that installs a release of a chart with one plain Job, which gets the release's name."""
    return lambda release: helm.deploy(release, job_template())


def test_a_rule_leaves_a_namespace_to_argo_cd_or_flux_unless_it_says_otherwise(system, admin, namespace, make, planned):
    argo, flux, holding, control = (f"{namespace}-{suffix}" for suffix in ("argo", "flux", "holding", "control"))
    admin.namespace(argo, annotations=tracked_by_argo_cd("Namespace", argo, argo))
    admin.namespace(flux, labels=FLUX)
    make("settings", namespace=admin.namespace(holding), labels=FLUX)
    admin.namespace(control)
    rule = {"name": "r", "kinds": ["Namespace"], "namespaces": [f"{namespace}-*"], "after": "0s"}
    system.policy(rules=[rule | {"managed": True}], protect={"allowKinds": ["Namespace"]})
    assert [result["outcome"] for result in planned().values()] == ["would-delete"] * 4

    system.serve(rules=[rule], protect={"allowKinds": ["Namespace"]})

    # No controller is here to finish the control's deletion, so the job does not settle.
    status = system.until(system.send("object.expire"), lambda status: len(status.results) == 4)

    assert outcomes(status) == {argo: "kept", flux: "kept", holding: "kept", control: "deleting"}
    results = by_name(status)
    assert "managed by Argo CD's Application shop" in results[argo].reason
    assert "managed by Flux's Kustomization flux-system/apps" in results[flux].reason
    assert f"it holds ConfigMap {holding}/settings, which is managed by Flux" in results[holding].reason


def test_a_manager_keeps_neither_an_object_with_its_own_ttl_nor_one_with_a_copied_mark(
    system, namespace, rule, plant, sweep, ttl
):
    plant("with-a-ttl", labels=FLUX, annotations=EXPIRED)
    plant("without", labels=FLUX)
    plant("copy", annotations=tracked_by_argo_cd("ConfigMap", namespace, "original"))
    plant("original", annotations=tracked_by_argo_cd("ConfigMap", namespace, "original"))
    system.serve(rules=[rule()], ttl=ttl)

    assert outcomes(sweep()) == {"with-a-ttl": "deleted", "without": "kept", "copy": "deleted", "original": "kept"}


def test_finished_jobs_spares_what_would_be_made_and_run_again(system, admin, namespace, make, install):
    install("live")
    install("forgotten")
    # Without its release record, Helm no longer knows of this Job.
    admin.delete(admin.cluster.get(SECRET, namespace, "sh.helm.release.v1.forgotten.v1"))
    # Argo CD can track an object by this label alone. The second Job is a Helm hook as well.
    instance = {"labels": {"app.kubernetes.io/instance": "live"}}
    for name, marks in (("argo", instance), ("hook", instance | {"annotations": {"helm.sh/hook": "post-install"}})):
        make(name, kind="Job", api_version="batch/v1", spec=JOB_SPEC, **marks)
    make("control", kind="Job", api_version="batch/v1", spec=JOB_SPEC)
    long_ago = "2020-01-01T00:00:00Z"
    conditions = [{"type": condition, "status": "True"} for condition in ("SuccessCriteriaMet", "Complete")]
    for job in admin.cluster.list(JOB, namespace):
        admin.set_status(job, {"startTime": long_ago, "completionTime": long_ago, "conditions": conditions})
    system.serve(rules=[{"use": "finished-jobs", "namespaces": [namespace]}])

    results = by_name(system.do("object.expire"))

    assert admin.names(JOB, namespace) == ["argo", "live"]
    assert f"managed by Helm's release {namespace}/live" in results["live"].reason
    scanned = system.cli("scan", "-n", namespace, "-o", "json").json["results"]
    assert {result["name"]: result["outcome"] for result in scanned if result["kind"] == "Job"} == {
        "argo": "kept",
        "live": "kept",
    }


def test_a_release_record_is_never_deleted_alone(system, namespace, rule, make, install, helm):
    install("shop")
    make("control", kind="Secret")
    system.serve(rules=[rule(kinds=["Secret"], managed=True)], protect={"allowKinds": ["Secret"]})

    assert outcomes(system.do("object.expire")) == {"sh.helm.release.v1.shop.v1": "kept", "control": "deleted"}
    assert "uninstalled" in helm("uninstall", "shop")
