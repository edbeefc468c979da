"""Describes Gardener's Shoot, in `core.gardener.cloud/v1beta1`, as far as rules are likely to read it.

Every object that is described here has all of its fields. What is UNDESCRIBED is left to the garden's own schema.
"""

from deadhead.kube.schemas import COMMON_FIELDS, FREE, SCALAR, UNDESCRIBED, list_of, map_of, outline

_TEXTS = list_of(SCALAR)
_TEXT_MAP = map_of(SCALAR)
_CONDITIONS = list_of(outline("lastTransitionTime lastUpdateTime message reason status type", codes=_TEXTS))
_VOLUME = outline("encrypted name size type")

_WORKER = outline(
    "caBundle kubeletDataVolumeName maximum maxSurge maxUnavailable minimum name priority updateStrategy",
    annotations=_TEXT_MAP,
    clusterAutoscaler=UNDESCRIBED,
    controlPlane=UNDESCRIBED,
    cri=UNDESCRIBED,
    dataVolumes=list_of(_VOLUME),
    kubernetes=outline("version", kubelet=UNDESCRIBED),
    labels=_TEXT_MAP,
    machine=outline("architecture type", image=outline("name version", providerConfig=FREE)),
    machineControllerManager=UNDESCRIBED,
    providerConfig=FREE,
    sysctls=_TEXT_MAP,
    systemComponents=outline("allow"),
    taints=list_of(outline("effect key timeAdded value")),
    volume=_VOLUME,
    zones=_TEXTS,
)

_SPEC = outline(
    "cloudProfileName credentialsBindingName exposureClassName purpose region schedulerName secretBindingName seedName",
    accessRestrictions=list_of(outline("name", options=_TEXT_MAP)),
    addons=outline("", kubernetesDashboard=UNDESCRIBED, nginxIngress=UNDESCRIBED),
    cloudProfile=outline("kind name"),
    controlPlane=outline("", highAvailability=outline("", failureTolerance=outline("type"))),
    dns=outline("domain", providers=list_of(UNDESCRIBED)),
    extensions=list_of(outline("disabled type", providerConfig=FREE)),
    hibernation=outline("enabled", schedules=list_of(outline("end location start"))),
    kubernetes=outline(
        "version",
        clusterAutoscaler=UNDESCRIBED,
        etcd=UNDESCRIBED,
        kubeAPIServer=UNDESCRIBED,
        kubeControllerManager=UNDESCRIBED,
        kubelet=UNDESCRIBED,
        kubeProxy=UNDESCRIBED,
        kubeScheduler=UNDESCRIBED,
        verticalPodAutoscaler=UNDESCRIBED,
    ),
    maintenance=outline(
        "confineSpecUpdateRollout",
        autoRotation=UNDESCRIBED,
        autoUpdate=outline("kubernetesVersion machineImageVersion"),
        timeWindow=outline("begin end"),
    ),
    monitoring=outline("", alerting=outline("", emailReceivers=_TEXTS)),
    networking=outline("nodes pods services type", ipFamilies=_TEXTS, providerConfig=FREE),
    provider=outline(
        "type",
        controlPlaneConfig=FREE,
        infrastructureConfig=FREE,
        workers=list_of(_WORKER),
        workersSettings=outline("", sshAccess=outline("enabled")),
    ),
    resources=list_of(outline("name", resourceRef=outline("apiVersion kind name"))),
    seedSelector=outline(
        "",
        matchExpressions=list_of(outline("key operator", values=_TEXTS)),
        matchLabels=_TEXT_MAP,
        providerTypes=_TEXTS,
    ),
    systemComponents=outline("", coreDNS=UNDESCRIBED, nodeLocalDNS=UNDESCRIBED),
    tolerations=list_of(outline("key value")),
)

_STATUS = outline(
    "clusterIdentity hibernated lastHibernationTriggerTime migrationStartTime observedGeneration retryCycleStartTime "
    "seedName technicalID uid",
    advertisedAddresses=list_of(UNDESCRIBED),
    conditions=_CONDITIONS,
    constraints=_CONDITIONS,
    credentials=UNDESCRIBED,
    encryptedResources=_TEXTS,
    gardener=outline("id name version"),
    inPlaceUpdates=UNDESCRIBED,
    lastErrors=list_of(outline("description lastUpdateTime taskID", codes=_TEXTS)),
    lastMaintenance=outline("description failureReason state triggeredTime"),
    lastOperation=outline("description lastUpdateTime progress state type"),
    networking=outline("", egressCIDRs=_TEXTS, nodes=_TEXTS, pods=_TEXTS, services=_TEXTS),
)

SHOOT_SCHEMA = outline("", spec=_SPEC, status=_STATUS, **COMMON_FIELDS)
