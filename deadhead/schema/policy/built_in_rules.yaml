# `- {use: NAME}` stands for one of these, and any key beside it wins. You can also copy one into `rules`.
# None takes what a living controller owns, unless it says so. None takes what Argo CD or Flux would make again.

# A CronJob keeps its own history, and ttlSecondsAfterFinished has its own controller.
- name: finished-jobs
  kinds: [Job]
  when: >-
    object.?status.?conditions.orValue([]).exists(c, c.type in ['Complete', 'Failed'] && c.status == 'True')
    && !object.?spec.?ttlSecondsAfterFinished.hasValue()
    && !object.metadata.?annotations[?'argocd.argoproj.io/tracking-id'].hasValue()
    && !object.metadata.?labels.orValue({}).exists(key, key.matches('argoproj.io/instance$|fluxcd.io/name$'))
  since: >-
    object.status.?completionTime.orValue(
    object.status.conditions.filter(c, c.type in ['Complete', 'Failed'] && c.status == 'True')[0].lastTransitionTime)
  after: 1d

# A controller's pod goes only if its node refused or evicted it: otherwise its log says why its Job failed.
- name: failed-pods
  kinds: [Pod]
  owned: true
  when: >-
    object.?status.?phase.orValue('') == 'Failed'
    && object.metadata.?ownerReferences.orValue([]).all(o, o.kind != 'Node' && has(object.status.reason))
    && !object.metadata.?annotations[?'argocd.argoproj.io/tracking-id'].hasValue()
    && !object.metadata.?labels.orValue({}).exists(key, key.matches('argoproj.io/instance$|fluxcd.io/name$'))
  since: >-
    cel.bind(times,
    object.status.?containerStatuses.orValue([]).map(c, c.?state.?terminated.?finishedAt.orValue(''))
    + object.status.?conditions.orValue([]).map(c, c.?lastTransitionTime.orValue('')),
    cel.bind(known, times.filter(t, type(t) == string && t > '1971').map(t, string(t)).sort(),
    size(known) > 0 ? known[size(known) - 1] : object.status.?startTime.orValue(object.metadata.creationTimestamp)))
  after: 1d

- name: succeeded-pods
  kinds: [Pod]
  when: >-
    object.?status.?phase.orValue('') == 'Succeeded' && !has(object.metadata.ownerReferences)
    && !object.metadata.?annotations[?'argocd.argoproj.io/tracking-id'].hasValue()
    && !object.metadata.?labels.orValue({}).exists(key, key.matches('argoproj.io/instance$|fluxcd.io/name$'))
  since: >-
    cel.bind(times,
    object.status.?containerStatuses.orValue([]).map(c, c.?state.?terminated.?finishedAt.orValue(''))
    + object.status.?conditions.orValue([]).map(c, c.?lastTransitionTime.orValue('')),
    cel.bind(known, times.filter(t, type(t) == string && t > '1971').map(t, string(t)).sort(),
    size(known) > 0 ? known[size(known) - 1] : object.status.?startTime.orValue(object.metadata.creationTimestamp)))
  after: 1d

- name: unpullable-pods
  kinds: [Pod]
  when: >-
    object.?status.?phase.orValue('') == 'Pending'
    && (object.status.?containerStatuses.orValue([]) + object.status.?initContainerStatuses.orValue([])).exists(
    c, c.?state.?waiting.?reason.orValue('') in ['ErrImagePull', 'ImagePullBackOff', 'InvalidImageName'])
    && !object.metadata.?annotations[?'argocd.argoproj.io/tracking-id'].hasValue()
    && !object.metadata.?labels.orValue({}).exists(key, key.matches('argoproj.io/instance$|fluxcd.io/name$'))
  after: 1d

# A pod with a scheduling gate waits on purpose.
- name: pending-pods
  kinds: [Pod]
  when: >-
    object.?status.?phase.orValue('') == 'Pending' && !object.?spec.?schedulingGates.hasValue()
    && !object.metadata.?annotations[?'argocd.argoproj.io/tracking-id'].hasValue()
    && !object.metadata.?labels.orValue({}).exists(key, key.matches('argoproj.io/instance$|fluxcd.io/name$'))
  after: 1d

# Those of a living Deployment are its rollback history, and stay.
- name: orphaned-replicasets
  kinds: [ReplicaSet]
  when: >-
    object.?spec.?replicas.orValue(1) == 0 && object.?status.?replicas.orValue(0) == 0
    && !object.metadata.?annotations[?'argocd.argoproj.io/tracking-id'].hasValue()
    && !object.metadata.?labels.orValue({}).exists(key, key.matches('argoproj.io/instance$|fluxcd.io/name$'))
  after: 7d

# Needs PersistentVolume in protect.allowKinds. The storage behind a retained volume stays.
- name: released-volumes
  kinds: [PersistentVolume]
  when: >-
    object.?status.?phase.orValue('') == 'Released'
    && !object.metadata.?annotations[?'argocd.argoproj.io/tracking-id'].hasValue()
    && !object.metadata.?labels.orValue({}).exists(key, key.matches('argoproj.io/instance$|fluxcd.io/name$'))
  after: 7d

# A node's Lease goes with its node.
- name: stale-leases
  kinds: [leases.coordination.k8s.io]
  excludeNamespaces: [kube-node-lease]
  when: >-
    object.?spec.?renewTime.hasValue() && !has(object.metadata.ownerReferences)
    && !object.metadata.?annotations[?'argocd.argoproj.io/tracking-id'].hasValue()
    && !object.metadata.?labels.orValue({}).exists(key, key.matches('argoproj.io/instance$|fluxcd.io/name$'))
  since: object.spec.renewTime
  after: 7d

# Needs Namespace in protect.allowKinds.
- name: empty-namespaces
  kinds: [Namespace]
  excludeNamespaces: [default, "kube-*"]
  empty: true
  when: >-
    !has(object.metadata.ownerReferences)
    && !object.metadata.?annotations[?'argocd.argoproj.io/tracking-id'].hasValue()
    && !object.metadata.?labels.orValue({}).exists(key, key.matches('argoproj.io/instance$|fluxcd.io/name$'))
  after: 7d
