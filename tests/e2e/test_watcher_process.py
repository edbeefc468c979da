"""Specifies how a watcher process and a worker process collect dead pods together, one at a time and in a storm."""

import signal

from deadhead.base.processes import wait_for
from deadhead.kube.objects import POD
from deadhead.sandbox.admin import EVICTED, in_parallel

STORM_SIZE = 600
FEW_EVENTS = 150
"""Far fewer than one for each pod of the storm."""


def test_the_watcher_has_an_evicted_pod_collected(system, admin, namespace):
    system.policy(pods={})
    system.worker("--concurrency=2")
    system.watcher()
    pod = admin.pod(namespace, "web", {"phase": "Running"})

    admin.set_status(pod, EVICTED)

    wait_for(lambda: not admin.get(pod), "the pod to go")
    assert {record.sender for record in system.audit() if record.namespace == namespace} == {"watcher"}


def test_a_storm_travels_in_batches_and_our_deletions_cause_no_events(system, admin, namespace):
    system.policy(pods={}, watch={"deadline": "10m"})  # The watch outlasts the time for which the watcher is stopped.
    watcher = system.watcher()

    def pods_named_in_events():
        events = system.events()
        bundled = sum(len(event.params.get("pods", ())) for event in events)
        single = sum(event.namespace == namespace for event in events)
        return bundled + single

    def events_ever_sent():
        return system.ledger.store.redis.xinfo_stream("deadhead:events")["entries-added"]

    # The watcher meets all evictions at once, however slowly this machine makes them.
    watcher.send(signal.SIGSTOP)
    in_parallel(lambda number: admin.pod(namespace, f"p{number}", EVICTED), range(STORM_SIZE))
    watcher.send(signal.SIGCONT)
    wait_for(lambda: pods_named_in_events() == STORM_SIZE, "an event for every pod")
    assert len(system.events()) < FEW_EVENTS

    system.worker()
    wait_for(lambda: not admin.names(POD, namespace), "the pods to go", 90)

    # A watch is in order. So once the watcher has told of a later pod, it has seen every deletion.
    sent_before_the_marker = events_ever_sent()
    marker = admin.pod(namespace, "marker", EVICTED)
    wait_for(lambda: events_ever_sent() > sent_before_the_marker and not admin.get(marker), "a later pod to go")
    assert events_ever_sent() < FEW_EVENTS
