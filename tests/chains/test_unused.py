"""What counts as used, on a real API server: reported false positives of other tools, and each kind of reference."""

import base64
import csv
import gzip
import io
import secrets

import pytest
import yaml

from deadhead.base.processes import wait_for
from deadhead.base.times import HOUR
from deadhead.kube.objects import Resource
from deadhead.sandbox.control_plane import ControlPlane
from tests.commands import in_process
from tests.harness import outcomes
from tests.proxy import status_reply

RBAC = "rbac.authorization.k8s.io"
VERSIONS = {
    **dict.fromkeys(("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "ControllerRevision"), "apps/v1"),
    **dict.fromkeys(("Job", "CronJob"), "batch/v1"),
    **dict.fromkeys(("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"), f"{RBAC}/v1"),
    **dict.fromkeys(("Ingress", "NetworkPolicy"), "networking.k8s.io/v1"),
    **dict.fromkeys(("Alertmanager", "Addon", "ClusterAddon"), "example.com/v1"),
    "StorageClass": "storage.k8s.io/v1",
    "PodDisruptionBudget": "policy/v1",
    "HorizontalPodAutoscaler": "autoscaling/v2",
    "ValidatingAdmissionPolicyBinding": "admissionregistration.k8s.io/v1",
    "FlowSchema": "flowcontrol.apiserver.k8s.io/v1",
}
CLUSTER_SCOPED = {
    "ClusterRole",
    "ClusterRoleBinding",
    "ClusterAddon",
    "StorageClass",
    "PersistentVolume",
    "FlowSchema",
    "ValidatingAdmissionPolicyBinding",
}
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "2Gi"}}}
VOLUME = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "2Gi"}}
CM, SECRET, PVC, SA = "ConfigMap", "Secret", "PersistentVolumeClaim", "ServiceAccount"


def obj(kind, name="user", metadata=None, **body):
    body = {"spec": CLAIM} | body if kind == PVC else body
    return {
        "apiVersion": VERSIONS.get(kind, "v1"),
        "kind": kind,
        "metadata": {"name": name, **(metadata or {})},
        **body,
    }


def spec(container=None, init=None, **more):
    inits = {"initContainers": [{"name": "i", "image": "i", **init}]} if init else {}
    return {"containers": [{"name": "c", "image": "i", **(container or {})}], **inits, **more}


def pod(*arguments, **keys):
    return obj("Pod", spec=spec(*arguments, **keys))


def volume(**source):
    return pod(volumes=[{"name": "v", **source}])


def template(**more):
    return {
        "metadata": {"labels": {"app": "web"}},
        "spec": spec({"envFrom": [{"configMapRef": {"name": "NAME"}}]}, **more),
    }


def workload(kind, **more):
    return obj(kind, spec={"selector": {"matchLabels": {"app": "web"}}, "template": template(), **more})


def addon(**fields):
    return obj("Addon", spec=fields)


def binding(kind, role, *subjects):
    return obj(kind, "UNIQUE", roleRef={"apiGroup": RBAC, "kind": "ClusterRole", "name": role}, subjects=list(subjects))


def encoded(text):
    return base64.b64encode(text if isinstance(text, bytes) else text.encode()).decode()


NAMED, JOB = {"name": "NAME"}, {"template": template(restartPolicy="Never")}
ACCOUNT = {"kind": SA, "name": "NAME", "namespace": "HOME"}
ELSEWHERE = {"namespace": "default"}
# Each case: the object that must stay, and those beside it. NAME is its name, and HOME its namespace.
CASES = {
    "init container env": (
        obj(SECRET),
        pod(init={"env": [{"name": "A", "valueFrom": {"secretKeyRef": NAMED | {"key": "k"}}}]}),
    ),
    "init container envFrom": (obj(CM), pod(init={"envFrom": [{"configMapRef": NAMED}]})),
    "configMapKeyRef": (obj(CM), pod({"env": [{"name": "A", "valueFrom": {"configMapKeyRef": NAMED | {"key": "k"}}}]})),
    "projected Secret": (obj(SECRET), volume(projected={"sources": [{"secret": NAMED}]})),
    "projected ConfigMap": (obj(CM), volume(projected={"sources": [{"configMap": NAMED}]})),
    "Secret volume": (obj(SECRET), volume(secret={"secretName": "NAME"})),
    "imagePullSecrets": (obj(SECRET), pod(imagePullSecrets=[NAMED])),
    "CSI secret": (obj(SECRET), volume(csi={"driver": "d", "nodePublishSecretRef": NAMED})),
    "azureFile": (obj(SECRET), volume(azureFile={"secretName": "NAME", "shareName": "s"})),
    "in-tree secretRef": (obj(SECRET), volume(cephfs={"monitors": ["m"], "secretRef": NAMED})),
    "claimName": (obj(PVC), volume(persistentVolumeClaim={"claimName": "NAME"})),
    "ephemeral volume": (obj(PVC, "user-v"), volume(ephemeral={"volumeClaimTemplate": {"spec": CLAIM}})),
    "serviceAccountName": (obj(SA), pod(serviceAccountName="NAME")),
    "the default account": (obj(SA, "default"),),
    "a flag": (obj(CM), pod({"args": ["--configmap=$(POD_NAMESPACE)/NAME"]})),
    "old ReplicaSet": (obj(CM), workload("ReplicaSet", replicas=0)),
    "Deployment at zero": (obj(CM), workload("Deployment", replicas=0)),
    "DaemonSet": (obj(CM), workload("DaemonSet")),
    "PodTemplate": (obj(CM), obj("PodTemplate", template=template())),
    "ReplicationController": (obj(CM), obj("ReplicationController", spec={"template": template()})),
    "ControllerRevision": (obj(CM), obj("ControllerRevision", revision=1, data={"spec": {"template": template()}})),
    "Job": (obj(CM), obj("Job", spec=JOB)),
    "CronJob between runs": (
        obj(CM),
        obj("CronJob", spec={"schedule": "@daily", "suspend": True, "jobTemplate": {"spec": JOB}}),
    ),
    "claim above replicas": (
        obj(PVC, "data-user-7"),
        workload("StatefulSet", volumeClaimTemplates=[{"metadata": {"name": "data"}, "spec": CLAIM}]),
    ),
    "dataSource": (obj(PVC), obj(PVC, spec=CLAIM | {"dataSource": {"kind": PVC, **NAMED}})),
    "Ingress TLS": (obj(SECRET), obj("Ingress", spec={"tls": [{"secretName": "NAME"}], "rules": [{"host": "a.test"}]})),
    "Ingress annotation": (
        obj(SECRET),
        obj(
            "Ingress",
            "UNIQUE",
            ELSEWHERE | {"annotations": {"nginx/auth-tls-secret": "HOME/NAME"}},
            spec={"rules": [{"host": "a.test"}]},
        ),
    ),
    "named by an account": (obj(SECRET), obj(SA, secrets=[NAMED])),
    "a volume's secret": (
        obj(SECRET),
        obj(
            "PersistentVolume",
            "UNIQUE",
            spec=VOLUME
            | {"csi": {"driver": "d", "volumeHandle": "h", "nodeStageSecretRef": NAMED | {"namespace": "HOME"}}},
        ),
    ),
    "StorageClass template": (
        obj(SECRET, "key-of-db"),
        obj(
            "StorageClass",
            "UNIQUE",
            provisioner="d",
            parameters={"csi.storage.k8s.io/node-stage-secret-name": "key-of-${pvc.name}"},
        ),
    ),
    "bare StorageClass template": (
        obj(SECRET, "pv-of-a-claim"),
        obj(PVC, metadata=ELSEWHERE, spec=CLAIM | {"volumeName": "pv-of-a-claim"}),
        obj(
            "StorageClass",
            "UNIQUE",
            provisioner="d",
            parameters={"csi.storage.k8s.io/provisioner-secret-name": "${pv.name}"},
        ),
    ),
    "RoleBinding subject": (obj(SA), binding("RoleBinding", "view", ACCOUNT)),
    "user name of an account": (
        obj(SA),
        binding("ClusterRoleBinding", "view", {"kind": "User", "name": "system:serviceaccount:HOME:NAME"}),
    ),
    "FlowSchema subject": (
        obj(SA),
        obj(
            "FlowSchema",
            "UNIQUE",
            spec={
                "priorityLevelConfiguration": {"name": "global-default"},
                "rules": [
                    {
                        "subjects": [{"kind": SA, "serviceAccount": NAMED | {"namespace": "HOME"}}],
                        "nonResourceRules": [{"verbs": ["get"], "nonResourceURLs": ["/x"]}],
                    }
                ],
            },
        ),
    ),
    "token Secret": (
        obj(SA),
        obj(
            SECRET,
            metadata={"annotations": {"kubernetes.io/service-account.name": "NAME"}},
            type="kubernetes.io/service-account-token",
        ),
    ),
    "resourceNames": (
        obj(CM),
        obj(
            "Role",
            rules=[{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"], "resourceNames": ["NAME"]}],
        ),
    ),
    "owner of another": (
        obj(CM),
        obj(SECRET, metadata={"ownerReferences": [{"apiVersion": "v1", "kind": CM, "uid": "u", **NAMED}]}),
    ),
    "owned": (obj(CM, metadata={"ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "uid": "u", "name": "p"}]}),),
    "paramRef by name": (
        obj(CM),
        obj(
            "ValidatingAdmissionPolicyBinding",
            "UNIQUE",
            spec={
                "policyName": "p",
                "validationActions": ["Audit"],
                "paramRef": NAMED | {"parameterNotFoundAction": "Allow"},
            },
        ),
    ),
    "paramRef by selector": (
        obj(CM, metadata={"labels": {"tier": "limits"}}),
        obj(
            "ValidatingAdmissionPolicyBinding",
            "UNIQUE",
            spec={
                "policyName": "p",
                "validationActions": ["Audit"],
                "paramRef": {"selector": {"matchLabels": {"tier": "limits"}}, "parameterNotFoundAction": "Allow"},
            },
        ),
    ),
    "CloudNativePG": (obj(SECRET), addon(bootstrap={"initdb": {"secret": NAMED}})),
    "an operator's default name": (obj(SECRET, "user-superuser"), addon()),
    "Istio Gateway in another namespace": (
        obj(SECRET),
        obj("Addon", "UNIQUE", ELSEWHERE, spec={"servers": [{"tls": {"credentialName": "NAME"}}]}),
    ),
    "Gateway API across namespaces": (
        obj(SECRET),
        obj("Addon", "UNIQUE", ELSEWHERE, spec={"certificateRefs": [NAMED | {"namespace": "HOME"}]}),
    ),
    "ClusterIssuer": (obj(SECRET), obj("ClusterAddon", "UNIQUE", spec={"privateKeySecretRef": NAMED})),
    "cert-manager's Secret": (obj(SECRET, metadata={"annotations": {"cert-manager.io/certificate-name": "c"}}),),
    "Flux valuesFrom": (obj(CM), addon(valuesFrom=[{"kind": CM, **NAMED}])),
    "a bare list": (obj(CM), addon(configMaps=["NAME"])),
    "Alertmanager's default": (obj(SECRET, "alertmanager-main"), obj("Alertmanager", "main", spec={})),
    "ExternalSecret's default": (obj(SECRET, "user"), addon()),
    "a custom selector": (
        obj(CM, metadata={"labels": {"app": "rules"}}),
        addon(ruleSelector={"matchLabels": {"app": "rules"}}),
    ),
    "Argo CD's label": (obj(SECRET, metadata={"labels": {"argocd.argoproj.io/secret-type": "repository"}}),),
    "Argo CD's fixed name": (obj(CM, "argocd-cm"),),
    "aws-auth": (obj(CM, "aws-auth"),),
    "kube-root-ca.crt": (obj(CM, "kube-root-ca.crt"),),
    "Helm's revision ConfigMap": (obj(CM, "web.v1", {"labels": {"owner": "helm"}}),),
    "Helm's history": (obj(SECRET, type="helm.sh/release.v1"),),
    "named in Helm's history": (
        obj(CM),
        obj(SECRET, type="helm.sh/release.v1", data={"release": encoded(encoded(gzip.compress(b"name: old-values")))}),
    ),
    "Helm would make it again": (obj(CM, metadata={"labels": {"app.kubernetes.io/managed-by": "Helm"}}),),
    "grafana_dashboard": (obj(CM, metadata={"labels": {"grafana_dashboard": "1"}}),),
    "leader lock": (obj(CM, metadata={"annotations": {"control-plane.alpha.kubernetes.io/leader": "{}"}}),),
    "Reflector's source": (
        obj(SECRET),
        obj(SECRET, "UNIQUE", ELSEWHERE | {"annotations": {"reflector/reflects": "HOME/NAME"}}),
    ),
    "inside a Secret": (obj(CM, "a.b-c.d"), obj(SECRET, stringData={"config": "password: s3cret\na.b-c.d\n"})),
    "a finalizer": (obj(CM, metadata={"finalizers": ["example.com/hold"]}),),
}
CASES["named in Helm's history"][0]["metadata"]["name"] = "old-values"
HEALTHY = [
    obj("Service", "external", spec={"type": "ExternalName", "externalName": "a.test", "selector": {"app": "none"}}),
    obj("Service", "manual", spec={"ports": [{"port": 80}]}),
    obj("Service", "web", spec={"selector": {"app": "web"}, "ports": [{"port": 80}]}),
    workload("Deployment", replicas=0),
    obj(
        "PodDisruptionBudget", "template-only", spec={"selector": {"matchLabels": {"app": "web"}}, "maxUnavailable": 1}
    ),
    obj(
        "HorizontalPodAutoscaler",
        spec={"maxReplicas": 2, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "user"}},
    ),
    obj("Ingress", spec={"defaultBackend": {"service": {"name": "web", "port": {"number": 80}}}}),
    obj(
        "NetworkPolicy",
        spec={"podSelector": {}, "ingress": [{"from": [{"namespaceSelector": {"matchLabels": {"a": "b"}}}]}]},
    ),
    obj("ClusterRole", "aggregated", {"labels": {f"{RBAC}/aggregate-to-view": "true"}}),
    binding("RoleBinding", "view", {"kind": "User", "name": "someone"}),
]
DANGLING = [
    obj("Service", "gone", spec={"selector": {"app": "gone"}, "ports": [{"port": 80}]}),
    obj("PodDisruptionBudget", "gone", spec={"selector": {"matchLabels": {"app": "gone"}}, "maxUnavailable": 1}),
    obj(
        "HorizontalPodAutoscaler",
        "gone",
        spec={"maxReplicas": 2, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "gone"}},
    ),
    obj("Ingress", "gone", spec={"defaultBackend": {"service": {"name": "none", "port": {"number": 80}}}}),
    binding("RoleBinding", "no-such-role", {"kind": "User", "name": "someone"}) | {"metadata": {"name": "gone"}},
    binding("ClusterRoleBinding", "view", ACCOUNT | {"name": "nobody"}) | {"metadata": {"name": "gone"}},
]


def plant(admin, home, manifest, name="none"):
    text = yaml.safe_dump(manifest).replace("NAME", name).replace("POD_" + name + "SPACE", "POD_NAMESPACE")
    found = yaml.safe_load(text.replace("HOME", home).replace("UNIQUE", f"x{secrets.token_hex(4)}"))
    if found["kind"] not in CLUSTER_SCOPED:
        found["metadata"].setdefault("namespace", home)
    return admin.create(found)


@pytest.fixture(scope="module")
def littered(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("littered"), audit=True) as plane:
        admin, plane.kept = plane.admin, {}
        for kind in ("Alertmanager", "Addon", "ClusterAddon"):
            admin.define(Resource(VERSIONS[kind], kind, f"{kind.lower()}s", kind not in CLUSTER_SCOPED))
        for number, (case, (kept, *beside)) in enumerate(CASES.items()):
            home, name = admin.namespace(f"case-{number}"), kept["metadata"]["name"]
            name = f"kept-{number}" if name == "user" and case != "ExternalSecret's default" else name
            plane.kept[case] = plant(admin, home, kept | {"metadata": kept["metadata"] | {"name": name}})
            for each in (obj(kept["kind"], f"stray-{number}", {"labels": {"team": "a"}}), *beside):
                plant(admin, home, each, name)
        for each in HEALTHY + DANGLING:
            plant(admin, admin.namespace("loose"), each)
        yield plane


def scan(plane, *flags, user="deadhead"):
    return in_process("scan", *flags, env={"KUBECONFIG": str(plane.kubeconfig_for(user))})


@pytest.fixture(scope="module")
def scanned(littered):
    command = scan(littered, "-o", "json")
    assert (command.status, command.json["errors"], littered.writes()) == (0, [], []) and "s3cret" not in command.stdout
    return command.json


@pytest.mark.parametrize("case", CASES)
def test_it_is_used_or_unknown_and_the_stray_beside_it_is_found(littered, scanned, case):
    kept = littered.kept[case]["metadata"]
    beside = [each for each in scanned["results"] if each["namespace"] == kept["namespace"]]
    [own], [stray] = (
        [each for each in beside if wanted(each)]
        for wanted in (lambda it: it["uid"] == kept["uid"], lambda it: it["name"].startswith("stray"))
    )

    assert own["outcome"] == "kept" and own["reason"].startswith(("used: ", "unknown: "))
    assert (stray["outcome"], stray["rule"]) == ("would-delete", "unused")


def test_the_evidence_names_the_user_and_the_field(littered, scanned):
    kept = littered.kept["init container envFrom"]["metadata"]
    [reason] = [each["reason"] for each in scanned["results"] if each["uid"] == kept["uid"]]
    assert reason == f"used: by Pod {kept['namespace']}/user, in spec.initContainers[0].envFrom[0].configMapRef.name"


def test_only_what_dangles_is_reported_and_no_role_policy_or_crd(scanned):
    loose = [each for each in scanned["results"] if each["namespace"] == "loose" or each["kind"] in CLUSTER_SCOPED]
    assert sorted((each["kind"], each["name"], each["rule"], each["outcome"]) for each in loose) == sorted(
        (each["kind"], "gone", "dangling", "kept") for each in DANGLING
    )
    assert "CustomResourceDefinition" not in {each["kind"] for each in scanned["results"]}


def test_a_crd_is_searched_in_a_version_that_it_serves_and_so_is_an_ephemeral_container(littered):
    admin, home = littered.admin, littered.admin.namespace("versions")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [
        {"name": name, "served": on, "storage": on, "schema": schema} for name, on in (("v2", False), ("v1", True))
    ]
    names = {
        "group": "old.test",
        "scope": "Namespaced",
        "names": {"kind": "Old", "plural": "olds"},
        "versions": versions,
    }
    admin.install(
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": "olds.old.test"},
            "spec": names,
        }
    )
    for each in (
        obj(CM, "by-old"),
        obj(CM, "by-debugger"),
        obj(CM, "stray"),
        obj("Old", spec={"a": "by-old"}) | {"apiVersion": "old.test/v1"},
    ):
        plant(admin, home, each)
    debugger = {"name": "d", "image": "i", "envFrom": [{"configMapRef": {"name": "by-debugger"}}]}
    admin.patch(plant(admin, home, pod()), {"spec": {"ephemeralContainers": [debugger]}}, "ephemeralcontainers")

    found = scan(littered, "-n", home, "-o", "json").outcomes

    assert [found[name] for name in ("by-old", "by-debugger", "stray")] == ["kept", "kept", "would-delete"]


def test_totals_csv_and_a_policy_for_what_was_found(littered, tmp_path):
    admin, home = littered.admin, littered.admin.namespace("totals")
    for name in ("first-claim", "second-claim"):
        plant(admin, home, obj(PVC, name))
    plant(
        admin,
        home,
        obj(
            "PersistentVolume",
            "bound",
            spec=VOLUME
            | {"hostPath": {"path": "/first-claim"}, "claimRef": {"namespace": home, "name": "first-claim"}},
        ),
    )
    failed = plant(admin, home, pod({"resources": {"requests": {"cpu": "1500m", "memory": "512Mi"}}}))
    admin.set_status(failed, {"phase": "Failed", "startTime": "2020-01-01T00:00:00Z"})

    assert [line.split() for line in scan(littered, "-n", home).stdout.splitlines()[1:3]] == [
        ["default", home, PVC, "2", "4Gi"],
        ["default", home, "Pod", "1", "1.5", "512Mi"],
    ]
    rows = csv.DictReader(io.StringIO(scan(littered, "-n", home, "-o", "csv").stdout))
    assert sorted(each["rule"] for each in rows) == ["failed-pods", "unused", "unused"]
    (tmp_path / "p.yaml").write_text(proposed := scan(littered, "-n", home, "-o", "policy").stdout)
    planned = in_process(
        "plan", "--policy", tmp_path / "p.yaml", "-o", "json", env={"KUBECONFIG": str(littered.kubeconfig)}
    )
    assert yaml.safe_load(proposed)["mode"] == "dry-run" and planned.outcomes == {
        "first-claim": "kept",
        "second-claim": "kept",
        "user": "would-delete",
    }
    assert scan(littered, "-n", "typo").status == 2


def test_with_narrow_rights_it_says_what_it_could_not_see(littered):
    admin, home = littered.admin, littered.admin.namespace("narrow")
    plant(admin, home, binding("RoleBinding", "cluster-admin", {"kind": "User", "name": "guest"}))
    plant(admin, home, obj(CM, "stray"))
    admin.pod(home, "failed", {"phase": "Failed", "startTime": "2020-01-01T00:00:00Z"})

    command = scan(littered, "-n", home, "-o", "json", user="guest")

    assert (command.status, command.outcomes) == (1, {"stray": "kept", "failed": "would-delete"})
    assert "unknown: " in command.stdout and "not allowed to list in all namespaces: " in command.json["errors"][0]


@pytest.fixture
def rule(namespace):
    return {"name": "old", "kinds": [CM, SECRET], "namespaces": [namespace], "unused": True, "after": "2h"}


def test_a_pod_that_comes_and_goes_starts_the_clock_again(system, admin, namespace, rule):
    used, stray = (plant(admin, namespace, obj(CM, f"{name}-{namespace}")) for name in ("used", "stray"))
    system.serve(rules=[rule])
    watcher, redis = system.watcher().watcher, system.ledger.store.redis
    wait_for(
        lambda: not watcher.readiness() and [redis.hlen(each) for each in redis.keys("deadhead:clock:*")] == [2],
        "clocks",
    )
    system.rest()
    system.skip(1.5 * HOUR)
    system.stop_workers()

    admin.delete(plant(admin, namespace, volume(configMap=NAMED), used["metadata"]["name"]))
    wait_for(system.events, "the pod's going")
    system.worker()
    system.rest()
    system.skip(HOUR)
    system.rest()

    assert admin.get(used) and not admin.get(stray)


def test_it_searches_again_before_it_deletes_and_a_secret_needs_its_opt_in(system, admin, namespace, rule):
    late, secret = (plant(admin, namespace, obj(kind, f"{kind.lower()}-{namespace}")) for kind in (CM, SECRET))
    worker = system.serve(rules=[rule | {"after": "0s"}])
    worker.before_step = lambda step: (
        step == "expire.delete" and plant(admin, namespace, volume(configMap=NAMED), late["metadata"]["name"])
    )

    status = system.do("object.expire")

    assert (
        set(outcomes(status).values()) == {"kept"} and "protect.allowKinds" in str(status.results) and admin.get(late)
    )
    system.serve(rules=[rule | {"after": "0s"}], protect={"allowKinds": [SECRET]})
    assert outcomes(system.do("object.expire")) == {secret["metadata"]["name"]: "deleted"}


def test_one_failed_list_keeps_it(system, admin, namespace, proxy, rule):
    stray = plant(admin, namespace, obj(CM, f"stray-{namespace}"))
    proxy.intercept = lambda request: status_reply(500) if request.path.endswith("/leases") else None
    system.serve(via=proxy, rules=[rule | {"after": "0s"}])

    [result] = system.do("object.expire").results

    assert "unknown: leases.coordination.k8s.io cannot be listed" in result.reason and admin.get(stray)
