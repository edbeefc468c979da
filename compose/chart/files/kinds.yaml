# Kubernetes' own kinds, and what the built-in rules need of them. A test holds this to Deadhead's own tables.
kinds:
  - {group: '', plural: configmaps, names: [configmap, cm]}
  - {group: '', plural: endpoints, names: [endpoints, ep]}
  - {group: '', plural: events, names: [event, ev]}
  - {group: '', plural: limitranges, names: [limitrange, limits]}
  - {group: '', plural: persistentvolumeclaims, names: [persistentvolumeclaim, pvc]}
  - {group: '', plural: pods, names: [pod, po]}
  - {group: '', plural: podtemplates, names: [podtemplate]}
  - {group: '', plural: replicationcontrollers, names: [replicationcontroller, rc]}
  - {group: '', plural: resourcequotas, names: [resourcequota, quota]}
  - {group: '', plural: secrets, names: [secret]}
  - {group: '', plural: services, names: [service, svc]}
  - {group: '', plural: serviceaccounts, names: [serviceaccount, sa]}
  - {group: apps, plural: controllerrevisions, names: [controllerrevision]}
  - {group: apps, plural: daemonsets, names: [daemonset, ds]}
  - {group: apps, plural: deployments, names: [deployment, deploy]}
  - {group: apps, plural: replicasets, names: [replicaset, rs]}
  - {group: apps, plural: statefulsets, names: [statefulset, sts]}
  - {group: autoscaling, plural: horizontalpodautoscalers, names: [horizontalpodautoscaler, hpa]}
  - {group: batch, plural: cronjobs, names: [cronjob, cj]}
  - {group: batch, plural: jobs, names: [job]}
  - {group: coordination.k8s.io, plural: leases, names: [lease]}
  - {group: discovery.k8s.io, plural: endpointslices, names: [endpointslice]}
  - {group: networking.k8s.io, plural: ingresses, names: [ingress, ing]}
  - {group: networking.k8s.io, plural: networkpolicies, names: [networkpolicy, netpol]}
  - {group: policy, plural: poddisruptionbudgets, names: [poddisruptionbudget, pdb]}
  - {group: rbac.authorization.k8s.io, plural: roles, names: [role]}
  - {group: rbac.authorization.k8s.io, plural: rolebindings, names: [rolebinding]}
  - {group: resource.k8s.io, plural: resourceclaims, names: [resourceclaim]}
  - {group: resource.k8s.io, plural: resourceclaimtemplates, names: [resourceclaimtemplate]}
  - {group: storage.k8s.io, plural: csistoragecapacities, names: [csistoragecapacity]}
  - {group: '', plural: namespaces, names: [namespace, ns], clusterScoped: true}
  - {group: '', plural: nodes, names: [node, 'no'], clusterScoped: true}
  - {group: '', plural: persistentvolumes, names: [persistentvolume, pv], clusterScoped: true}
  - {group: admissionregistration.k8s.io, plural: mutatingwebhookconfigurations, names: [mutatingwebhookconfiguration], clusterScoped: true}
  - {group: admissionregistration.k8s.io, plural: validatingwebhookconfigurations, names: [validatingwebhookconfiguration], clusterScoped: true}
  - {group: apiextensions.k8s.io, plural: customresourcedefinitions, names: [customresourcedefinition, crd, crds], clusterScoped: true}
  - {group: apiregistration.k8s.io, plural: apiservices, names: [apiservice], clusterScoped: true}
  - {group: certificates.k8s.io, plural: certificatesigningrequests, names: [certificatesigningrequest, csr], clusterScoped: true}
  - {group: networking.k8s.io, plural: ingressclasses, names: [ingressclass], clusterScoped: true}
  - {group: node.k8s.io, plural: runtimeclasses, names: [runtimeclass], clusterScoped: true}
  - {group: rbac.authorization.k8s.io, plural: clusterroles, names: [clusterrole], clusterScoped: true}
  - {group: rbac.authorization.k8s.io, plural: clusterrolebindings, names: [clusterrolebinding], clusterScoped: true}
  - {group: scheduling.k8s.io, plural: priorityclasses, names: [priorityclass, pc], clusterScoped: true}
  - {group: storage.k8s.io, plural: csidrivers, names: [csidriver], clusterScoped: true}
  - {group: storage.k8s.io, plural: csinodes, names: [csinode], clusterScoped: true}
  - {group: storage.k8s.io, plural: storageclasses, names: [storageclass, sc], clusterScoped: true}
  - {group: storage.k8s.io, plural: volumeattachments, names: [volumeattachment], clusterScoped: true}
# The kinds of add-ons that are listed as evidence.
otherEvidence:
  - {group: snapshot.storage.k8s.io, plural: volumesnapshotcontents, names: [volumesnapshotcontent]}
  - {group: core.gardener.cloud, plural: shoots, names: [shoot]}
  - {group: core.gardener.cloud, plural: namespacedcloudprofiles, names: [namespacedcloudprofile]}
  - {group: core.gardener.cloud, plural: quotas, names: [quota]}
  - {group: core.gardener.cloud, plural: secretbindings, names: [secretbinding]}
  - {group: operations.gardener.cloud, plural: bastions, names: [bastion]}
  - {group: security.gardener.cloud, plural: credentialsbindings, names: [credentialsbinding]}
  - {group: security.gardener.cloud, plural: workloadidentities, names: [workloadidentity]}
  - {group: settings.gardener.cloud, plural: openidconnectpresets, names: [openidconnectpreset]}
# What is listed in a shoot's project.
listedByProjectMembers:
  - configmaps
  - secrets
  - resourcequotas
  - serviceaccounts
  - roles.rbac.authorization.k8s.io
  - rolebindings.rbac.authorization.k8s.io
  - shoots.core.gardener.cloud
  - namespacedcloudprofiles.core.gardener.cloud
  - quotas.core.gardener.cloud
  - secretbindings.core.gardener.cloud
  - bastions.operations.gardener.cloud
  - credentialsbindings.security.gardener.cloud
  - workloadidentities.security.gardener.cloud
  - openidconnectpresets.settings.gardener.cloud
# What can use a claim.
claimUsers: [pods, deployments.apps, statefulsets.apps, daemonsets.apps, jobs.batch, cronjobs.batch]
# What has no backup, so that no role may create it for a restore.
neverRestored:
  - events
  - secrets
  - internalsecrets.core.gardener.cloud
  - shoots.core.gardener.cloud
  - shootstates.core.gardener.cloud
  - runtimes.infrastructuremanager.kyma-project.io
builtInRules:
  finished-jobs: {kinds: [Job]}
  failed-pods: {kinds: [Pod]}
  succeeded-pods: {kinds: [Pod]}
  unpullable-pods: {kinds: [Pod]}
  pending-pods: {kinds: [Pod]}
  orphaned-replicasets: {kinds: [ReplicaSet]}
  released-volumes: {kinds: [PersistentVolume]}
  stale-leases: {kinds: [leases.coordination.k8s.io]}
  empty-namespaces: {kinds: [Namespace], empty: true}
