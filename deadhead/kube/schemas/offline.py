"""Gives the schemas that are known without a cluster: built-in kinds, Shoots, and any kind's metadata."""

from functools import lru_cache

from deadhead.kube.discovery import Discovery
from deadhead.kube.helm.releases import RELEASE, RELEASE_SCHEMA, holds_releases, means_releases
from deadhead.kube.objects import SHOOT, Resource
from deadhead.kube.schemas import ANY_KIND, Schema
from deadhead.kube.schemas.models import BUILT_IN_KINDS, from_models
from deadhead.kube.schemas.shoot import SHOOT_SCHEMA


def known_kind(word: str) -> Resource | None:
    """Return the built-in kind, Shoot or Helm release that a word in a rule's `kinds` means, if it means one."""
    if means_releases(word):
        return RELEASE
    matches = Discovery([*BUILT_IN_KINDS, SHOOT]).named(word)
    return matches[0] if matches else None


@lru_cache(maxsize=1024)
def offline_schema(resource: Resource) -> Schema:
    """Return all that is known about a kind without a cluster. For a built-in kind, this imports the models."""
    if (resource.api_version, resource.kind) == (SHOOT.api_version, SHOOT.kind):
        return SHOOT_SCHEMA
    if holds_releases(resource):
        return RELEASE_SCHEMA
    return from_models(resource) or ANY_KIND
