"""The registry of features. Each folder holds one: its rules, its clients, and its entry in the terms of `contract`."""

from collections.abc import Iterable
from dataclasses import replace

from deadhead.features import expiry, kubevela, pods, seeds, shoots, snow, tanka
from deadhead.features.contract import Feature, Permission, View, Watch
from deadhead.fleet.snapshot import Snapshot
from deadhead.schema.events import Event
from deadhead.schema.policy import Policy

FEATURES = (shoots.FEATURE, seeds.FEATURE, pods.FEATURE, kubevela.FEATURE, tanka.FEATURE, snow.FEATURE, expiry.FEATURE)


def features_on(policy: Policy, cluster: str) -> list[Feature]:
    return [feature for feature in FEATURES if feature.acts_on(policy, cluster)]


def sweeps(snapshot: Snapshot, cluster: str) -> list[Event]:
    return [
        each for feature in features_on(snapshot.policy, cluster) for each in feature.sweeps(View(snapshot, cluster))
    ]


def watches(view: View) -> list[Watch]:
    return [each for feature in features_on(view.policy, view.cluster) for each in feature.watches(view)]


def permissions(view: View) -> list[Permission]:
    features = features_on(view.policy, view.cluster)
    return [replace(each, section=each.section or one.section) for one in features for each in one.permissions(view)]


def caused_by(policy: Policy, event: Event) -> list[tuple[str, str]]:
    return [
        each for feature in FEATURES if feature.section == event.spec.section for each in feature.causes(policy, event)
    ]


def watched_clusters(policy: Policy, discovered: Iterable[str] = ()) -> list[str]:
    snapshot, names = Snapshot(policy, {}), [*policy.named_clusters, *filter(policy.source_of, discovered)]
    return [cluster for cluster in dict.fromkeys(names) if sweeps(snapshot, cluster)]
