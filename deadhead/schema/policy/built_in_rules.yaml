# `- {use: NAME}` stands for one of these. Any key beside it wins, except that `excludeNamespaces` add up.
# You can also copy one into `rules`. None takes what a living controller owns, unless it says so.

# A CronJob keeps its own history, and ttlSecondsAfterFinished has its own controller.
- name: finished-jobs
  kinds: [Job]
  skipHelm: true
  when: >-
    object.?status.?conditions.orValue([]).exists(c, c.type in ['Complete', 'Failed'] && c.status == 'True')
    && !object.?spec.?ttlSecondsAfterFinished.hasValue()
  since: >-
    object.status.?completionTime.orValue(
    object.status.conditions.filter(c, c.type in ['Complete', 'Failed'] && c.status == 'True')[0].lastTransitionTime)
  after: 1d

# A controller's pod goes only if its node refused or evicted it: otherwise its log says why its Job failed.
- name: failed-pods
  kinds: [Pod]
  skipHelm: true
  owned: true
  when: >-
    object.?status.?phase.orValue('') == 'Failed'
    && object.metadata.?ownerReferences.orValue([]).all(o, o.kind != 'Node' && has(object.status.reason))
  since: >-
    cel.bind(times,
    object.status.?containerStatuses.orValue([]).map(c, c.?state.?terminated.?finishedAt.orValue(''))
    + object.status.?conditions.orValue([]).map(c, c.?lastTransitionTime.orValue('')),
    cel.bind(known, times.filter(t, type(t) == string && t > '1971').map(t, string(t)).sort(),
    size(known) > 0 ? known[size(known) - 1] : object.status.?startTime.orValue(object.metadata.creationTimestamp)))
  after: 1d

- name: succeeded-pods
  kinds: [Pod]
  skipHelm: true
  when: >-
    object.?status.?phase.orValue('') == 'Succeeded' && !has(object.metadata.ownerReferences)
  since: >-
    cel.bind(times,
    object.status.?containerStatuses.orValue([]).map(c, c.?state.?terminated.?finishedAt.orValue(''))
    + object.status.?conditions.orValue([]).map(c, c.?lastTransitionTime.orValue('')),
    cel.bind(known, times.filter(t, type(t) == string && t > '1971').map(t, string(t)).sort(),
    size(known) > 0 ? known[size(known) - 1] : object.status.?startTime.orValue(object.metadata.creationTimestamp)))
  after: 1d

# A pod is Pending until all its containers have started, so one of them may be at work already.
- name: unpullable-pods
  kinds: [Pod]
  skipHelm: true
  when: >-
    object.?status.?phase.orValue('') == 'Pending'
    && cel.bind(containers,
    object.status.?containerStatuses.orValue([]) + object.status.?initContainerStatuses.orValue([]),
    containers.exists(c, c.?state.?waiting.?reason.orValue('') in ['ErrImagePull', 'ImagePullBackOff', 'InvalidImageName'])
    && !containers.exists(c, c.?state.?running.hasValue()))
  after: 1d

# A pod waits on purpose behind a scheduling gate, in another scheduler's queue, or for a node that is being cleared
# for it. It is also Pending while an init container runs.
- name: pending-pods
  kinds: [Pod]
  skipHelm: true
  when: >-
    object.?status.?phase.orValue('') == 'Pending' && !object.?spec.?schedulingGates.hasValue()
    && object.?spec.?schedulerName.orValue('default-scheduler') == 'default-scheduler'
    && !object.status.?nominatedNodeName.hasValue()
    && !(object.status.?containerStatuses.orValue([]) + object.status.?initContainerStatuses.orValue([])).exists(
    c, c.?state.?running.hasValue())
  after: 1d

# Those of a living Deployment are its rollback history, and stay.
- name: orphaned-replicasets
  kinds: [ReplicaSet]
  skipHelm: true
  when: >-
    object.?spec.?replicas.orValue(1) == 0 && object.?status.?replicas.orValue(0) == 0
  after: 7d

# Needs PersistentVolume in protect.allowKinds. The storage behind a retained volume stays.
# Any other volume is its provisioner's to remove: without the PersistentVolume, its disk would be left behind.
- name: released-volumes
  kinds: [PersistentVolume]
  skipHelm: true
  when: >-
    object.?status.?phase.orValue('') == 'Released'
    && object.?spec.?persistentVolumeReclaimPolicy.orValue('Retain') == 'Retain'
  after: 7d

# A node's Lease goes with its node. Any other is held until its duration has passed since its renewal.
- name: stale-leases
  kinds: [leases.coordination.k8s.io]
  skipHelm: true
  excludeNamespaces: [kube-node-lease]
  when: >-
    object.?spec.?renewTime.hasValue() && !has(object.metadata.ownerReferences)
  since: >-
    timestamp(object.spec.renewTime) + duration(string(object.spec.?leaseDurationSeconds.orValue(0)) + 's')
  after: 7d

# Needs Namespace in protect.allowKinds.
- name: empty-namespaces
  kinds: [Namespace]
  skipHelm: true
  excludeNamespaces: [default, "kube-*"]
  empty: true
  when: >-
    !has(object.metadata.ownerReferences)
  after: 7d
