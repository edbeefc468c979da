"""Stands in for the controllers of Deployments, StatefulSets, DaemonSets, autoscalers and disruption budgets."""

from tests.messy.controllers.kubelet import NODES, is_ready, live_pods, pod
from tests.messy.history import HEALTHY, UNSCHEDULABLE, ago, condition
from tests.messy.installers import CONTROLLER_MANAGER
from tests.messy.manifests import disk, obj, suffix

_REVISION = "deployment.kubernetes.io/revision"


def run_deployment(site, deployment, history):
    spec = deployment["spec"]
    replicas = spec["replicas"]
    for revision, earlier_pod in enumerate(history.earlier_pods, start=1):
        _add_replica_set(site, deployment, earlier_pod, revision, 0, history)
    revision = len(history.earlier_pods) + 1
    current = _add_replica_set(site, deployment, spec["template"]["spec"], revision, replicas, history)
    deployment = site.patch(deployment, {"metadata": {"annotations": {_REVISION: str(revision)}}})

    ready = _ready(replicas, history)
    name = current["metadata"]["name"]
    if ready == replicas:
        available = (True, history.days, "MinimumReplicasAvailable", "Deployment has minimum availability.")
        progress = (True, history.days, "NewReplicaSetAvailable", f'ReplicaSet "{name}" has successfully progressed.')
    else:
        available = (
            False,
            history.days,
            "MinimumReplicasUnavailable",
            "Deployment does not have minimum availability.",
        )
        progress = (False, history.days, "ProgressDeadlineExceeded", f'ReplicaSet "{name}" has timed out progressing.')
    conditions = [condition("Available", *available), condition("Progressing", *progress)]
    status = _counts(deployment, replicas, ready) | {
        "updatedReplicas": replicas,
        "unavailableReplicas": replicas - ready,
        "conditions": [entry | {"lastUpdateTime": entry["lastTransitionTime"]} for entry in conditions],
    }
    site.set_status(deployment, status)


def _add_replica_set(site, deployment, pod_spec, revision, replicas, history):
    template_hash = suffix(pod_spec, 10)
    name = f"{deployment['metadata']['name']}-{template_hash}"
    labels = deployment["spec"]["template"]["metadata"]["labels"] | {"pod-template-hash": template_hash}
    # A ReplicaSet inherits its Deployment's annotations, other than kubectl's.
    inherited = deployment["metadata"].get("annotations", {})
    annotations = {key: value for key, value in inherited.items() if not key.startswith("kubectl.")}
    annotations |= {_REVISION: str(revision), "deployment.kubernetes.io/desired-replicas": str(replicas)}
    template = {"metadata": {"labels": labels}, "spec": pod_spec}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    replica_set = site.add(obj("ReplicaSet", name, labels=labels, annotations=annotations, owner=deployment, spec=spec))
    for number in range(replicas):
        site.add(pod(f"{name}-{suffix([name, number])}", pod_spec, history, labels=labels, owner=replica_set))
    status = _counts(replica_set, replicas, _ready(replicas, history)) | {"fullyLabeledReplicas": replicas}
    return site.set_status(replica_set, status)


def run_stateful_set(site, stateful_set, history):
    spec = stateful_set["spec"]
    replicas = spec["replicas"]
    revision = _add_revision(site, stateful_set)
    for ordinal in range(replicas):
        name = f"{stateful_set['metadata']['name']}-{ordinal}"
        volumes = list(spec["template"]["spec"].get("volumes", []))
        for template in spec.get("volumeClaimTemplates", []):
            claim_name = f"{template['metadata']['name']}-{name}"
            labels = spec["selector"]["matchLabels"]
            site.add(obj("PersistentVolumeClaim", claim_name, labels=labels, spec=template["spec"], history=history))
            volumes.append({"name": template["metadata"]["name"], **disk(claim_name)})
        pod_spec = spec["template"]["spec"] | {"hostname": name, "subdomain": spec["serviceName"], "volumes": volumes}
        labels = spec["template"]["metadata"]["labels"] | {
            "controller-revision-hash": revision,
            "statefulset.kubernetes.io/pod-name": name,
            "apps.kubernetes.io/pod-index": str(ordinal),
        }
        site.add(pod(name, pod_spec, history, labels=labels, owner=stateful_set))
    status = _counts(stateful_set, replicas, _ready(replicas, history))
    status |= {"currentReplicas": replicas, "updatedReplicas": replicas, "collisionCount": 0}
    site.set_status(stateful_set, status | {"currentRevision": revision, "updateRevision": revision})


def run_daemon_set(site, daemon_set, history):
    template = daemon_set["spec"]["template"]
    revision_hash = _add_revision(site, daemon_set).rpartition("-")[2]
    labels = template["metadata"]["labels"] | {
        "controller-revision-hash": revision_hash,
        "pod-template-generation": "1",
    }
    nodes = [] if history.pods == UNSCHEDULABLE else list(NODES)
    for node in nodes:
        name = f"{daemon_set['metadata']['name']}-{suffix([revision_hash, node])}"
        site.add(pod(name, template["spec"], history, node, labels=labels, owner=daemon_set))
    ready = _ready(len(nodes), history)
    status = dict.fromkeys(("desiredNumberScheduled", "currentNumberScheduled", "updatedNumberScheduled"), len(nodes))
    status |= {"numberReady": ready, "numberAvailable": ready, "numberUnavailable": len(nodes) - ready}
    site.set_status(daemon_set, status | {"observedGeneration": 1})


def _add_revision(site, workload):
    """Create the ControllerRevision of a workload's template, and return its name."""
    template = workload["spec"]["template"]
    revision_hash = suffix(template, 10)
    name = f"{workload['metadata']['name']}-{revision_hash}"
    hash_label = "controller-revision-hash" if workload["kind"] == "DaemonSet" else "controller.kubernetes.io/hash"
    labels = template["metadata"]["labels"] | {hash_label: revision_hash}
    data = {"spec": {"template": template | {"$patch": "replace"}}}
    site.add(obj("ControllerRevision", name, labels=labels, owner=workload, revision=1, data=data))
    return name


def add_stray_pod(site, replica_set, history):
    """Create a pod that a ReplicaSet has since replaced."""
    template = replica_set["spec"]["template"]
    name = f"{replica_set['metadata']['name']}-{suffix(history.days)}"
    stray = pod(name, template["spec"], history, labels=template["metadata"]["labels"], owner=replica_set)
    site.by(CONTROLLER_MANAGER).add(stray)


def _ready(replicas, history):
    return replicas if history.pods in HEALTHY else 0


def _counts(workload, replicas, ready):
    generation = workload["metadata"]["generation"]
    return {"observedGeneration": generation, "replicas": replicas, "readyReplicas": ready, "availableReplicas": ready}


def report_on_autoscalers(planter):
    for autoscaler in planter.objects("HorizontalPodAutoscaler"):
        name = autoscaler["spec"]["scaleTargetRef"]["name"]
        deployments = planter.objects("Deployment", autoscaler["metadata"]["namespace"])
        replicas = next((one["spec"]["replicas"] for one in deployments if one["metadata"]["name"] == name), None)
        if replicas is None:
            conditions = [
                condition("AbleToScale", False, 140, "FailedGetScale", f'deployments/scale "{name}" not found')
            ]
        elif replicas == 0:
            disabled = condition("ScalingActive", False, 0.3, "ScalingDisabled")
            conditions = [condition("AbleToScale", True, 60, "SucceededGetScale"), disabled]
        else:
            active = condition("ScalingActive", True, 60, "ValidMetricFound")
            conditions = [condition("AbleToScale", True, 60, "ReadyForNewScale"), active]
        status = {"currentReplicas": replicas, "desiredReplicas": replicas or 0, "conditions": conditions}
        status["lastScaleTime"] = ago(150 if replicas is None else 0.4)
        planter.site_of(autoscaler).by(CONTROLLER_MANAGER).set_status(autoscaler, status)


def report_on_budgets(planter):
    for budget in planter.objects("PodDisruptionBudget"):
        pods = live_pods(planter, budget["metadata"]["namespace"], budget["spec"]["selector"]["matchLabels"])
        healthy = sum(is_ready(stored) for stored in pods)
        desired = max(len(pods) - 1, 0)
        allowed = healthy > desired
        reason = "SufficientPods" if allowed else "InsufficientPods"
        status = {
            "observedGeneration": 1,
            "expectedPods": len(pods),
            "currentHealthy": healthy,
            "desiredHealthy": desired,
            "disruptionsAllowed": int(allowed),
            "conditions": [condition("DisruptionAllowed", allowed, 9 if allowed else 140, reason, "")],
        }
        planter.site_of(budget).by(CONTROLLER_MANAGER).set_status(budget, status)
