"""A stand-in for the controller manager, the scheduler, the kubelet, a CSI driver and a cloud's load balancers.

It writes the dependents, owner references and statuses that those would. The real controllers cannot be used, because
they would put the present time on everything, and no pod would run.

A function in `BY_KIND` runs once, when its object has been created. It gets the site for the object's dependents, the
object, and its `History`. `settle` then does the work that depends on which other objects exist.
"""

from tests.messy.controllers import access, batch, kubelet, network, storage, workloads

BY_KIND = {
    "Namespace": access.fill_namespace,
    "Pod": kubelet.run_pod,
    "Deployment": workloads.run_deployment,
    "StatefulSet": workloads.run_stateful_set,
    "DaemonSet": workloads.run_daemon_set,
    "Job": batch.run_job,
    "CronJob": batch.run_cron_job,
    "PersistentVolumeClaim": storage.provision,
    "VolumeSnapshot": storage.take_snapshot,
}


def settle(planter):
    network.publish_endpoints(planter)
    network.assign_addresses(planter)
    storage.attach_volumes(planter)
    workloads.report_on_autoscalers(planter)
    workloads.report_on_budgets(planter)
    access.aggregate_roles(planter)
