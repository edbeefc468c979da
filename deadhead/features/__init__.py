"""The registry of features. Each folder holds one: its rules, its clients, and its entry in the terms of `contract`."""

import importlib
import pkgutil
from collections.abc import Iterable

from deadhead.features.contract import Feature, View, Watch
from deadhead.fleet.clocks import Clocks
from deadhead.fleet.snapshot import Snapshot
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Resource
from deadhead.safety.scope import Scope
from deadhead.schema.events import Event
from deadhead.schema.policy import FEATURE_SECTIONS, Policy
from deadhead.schema.policy.registration import RegistrationError


def _load_features() -> tuple[Feature, ...]:
    """Import the feature that each section of the policy names. Refuse a folder that no section names."""
    folders = {module.name for module in pkgutil.iter_modules(__path__) if module.ispkg}
    registered = {section.feature_name for section in FEATURE_SECTIONS.values()}
    if unregistered := sorted(folders - registered):
        raise RegistrationError(f"deadhead/features/{unregistered[0]}/ is not registered: add its section to Policy")

    features = []
    for key, section in FEATURE_SECTIONS.items():
        path = f"deadhead/features/{section.feature_name}/__init__.py"
        if section.feature_name not in folders:
            raise RegistrationError(f"Policy.{key} names the feature {section.feature_name}, but {path} is missing")
        module = importlib.import_module(f"{__name__}.{section.feature_name}")
        feature = getattr(module, "FEATURE", None)
        if not isinstance(feature, Feature) or feature.section != key:
            raise RegistrationError(f'{path} must define FEATURE = Feature("{key}", ...)')
        features.append(feature)
    return tuple(features)


FEATURES = _load_features()


def features_on(policy: Policy, cluster: str) -> list[Feature]:
    return [feature for feature in FEATURES if feature.acts_on(policy, cluster)]


def sweeps(snapshot: Snapshot, cluster: str) -> list[Event]:
    return [
        each for feature in features_on(snapshot.policy, cluster) for each in feature.sweeps(View(snapshot, cluster))
    ]


def scopes_about(
    snapshot: Snapshot, cluster: Cluster, resource: Resource, errors: list[str], clocks: Clocks | None = None
) -> list[Scope]:
    features = features_on(snapshot.policy, cluster.name)
    scopes = (scope for each in features for scope in each.scopes_on(snapshot, cluster, errors, clocks or Clocks()))
    return [each for each in scopes if str(each.resource) == str(resource)]


def watches(view: View) -> list[Watch]:
    return [each for feature in features_on(view.policy, view.cluster) for each in feature.watches(view)]


def caused_by(policy: Policy, event: Event) -> list[tuple[str, str]]:
    return [
        each for feature in FEATURES if feature.section == event.spec.section for each in feature.causes(policy, event)
    ]


def watched_clusters(policy: Policy, discovered: Iterable[str] = ()) -> list[str]:
    snapshot, names = Snapshot(policy, {}), [*policy.named_clusters, *filter(policy.source_of, discovered)]
    return [cluster for cluster in dict.fromkeys(names) if sweeps(snapshot, cluster)]
