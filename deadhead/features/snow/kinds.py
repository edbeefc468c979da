"""The kinds that a Snow cluster is described in, and those that are generated from them."""

from deadhead.kube.objects import Resource

GROUP = "anywhere.eks.amazonaws.com"
SYSTEM_NAMESPACE = "eksa-system"
"""Where EKS Anywhere keeps its releases, and the generated objects of every cluster."""

_ANYWHERE = f"{GROUP}/v1alpha1"

# What a cluster file holds.
CLUSTER = Resource(_ANYWHERE, "Cluster", "clusters")
DATACENTER = Resource(_ANYWHERE, "SnowDatacenterConfig", "snowdatacenterconfigs")
MACHINE_CONFIG = Resource(_ANYWHERE, "SnowMachineConfig", "snowmachineconfigs")
IP_POOL = Resource(_ANYWHERE, "SnowIPPool", "snowippools")

# What describes a release.
BUNDLES = Resource(_ANYWHERE, "Bundles", "bundles")
EKSA_RELEASE = Resource(_ANYWHERE, "EKSARelease", "eksareleases")
DISTRO_RELEASE = Resource("distro.eks.amazonaws.com/v1alpha1", "Release", "releases")

# What is generated for Cluster API.
CAPI_CLUSTER = Resource("cluster.x-k8s.io/v1beta1", "Cluster", "clusters")
MACHINE_DEPLOYMENT = Resource("cluster.x-k8s.io/v1beta1", "MachineDeployment", "machinedeployments")
CONTROL_PLANE = Resource("controlplane.cluster.x-k8s.io/v1beta1", "KubeadmControlPlane", "kubeadmcontrolplanes")
CONFIG_TEMPLATE = Resource("bootstrap.cluster.x-k8s.io/v1beta1", "KubeadmConfigTemplate", "kubeadmconfigtemplates")
ETCD_CLUSTER = Resource("etcdcluster.cluster.x-k8s.io/v1beta1", "EtcdadmCluster", "etcdadmclusters")

# What is generated for Cluster API's Snow provider.
_INFRASTRUCTURE = "infrastructure.cluster.x-k8s.io/v1beta1"
SNOW_CLUSTER = Resource(_INFRASTRUCTURE, "AWSSnowCluster", "awssnowclusters")
MACHINE_TEMPLATE = Resource(_INFRASTRUCTURE, "AWSSnowMachineTemplate", "awssnowmachinetemplates")
SNOW_IP_POOL = Resource(_INFRASTRUCTURE, "AWSSnowIPPool", "awssnowippools")
