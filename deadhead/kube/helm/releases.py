"""Makes the object that stands for a Helm release, from the metadata of the release's newest record.

Each revision is a new object, with a UID and a creation time of its own. So a deploy voids an approval and a warning,
and starts every clock again. A person's postponement or rejection must outlast a deploy. Helm drops a record's
annotations when it upgrades, and hands its labels on, so those two are also written as labels.
"""

import re
import uuid
from collections.abc import Iterable
from typing import NamedTuple

from deadhead.base.times import format_time, parse_time
from deadhead.kube.mark_keys import JANITOR_EXPIRES, JANITOR_TTL, KEEP_UNTIL, POSTPONED_FROM, REJECTED
from deadhead.kube.objects import CONFIG_MAP, LABEL_VALUE, SECRET, Obj, Resource, annotations, cache_key, is_a, labels
from deadhead.kube.provenance import LAST_APPLIED
from deadhead.kube.schemas import COMMON_FIELDS, outline

RELEASE = Resource("helm.sh/v3", "Release", "releases", verbs=frozenset({"get", "list", "watch", "delete"}))
"""No cluster serves this resource, so it is in no discovery."""
RELEASE_SCHEMA = outline("appVersion chart driver revision status version", **COMMON_FIELDS)
DRIVERS = {"secret": SECRET, "configmap": CONFIG_MAP}
"""The kinds in which Helm can store its records, by the values of `HELM_DRIVER`."""
RECORDS = "owner=helm"
"""The label selector by which Helm finds its records."""
RECORD_PREFIX = "sh.helm.release.v1."
"""How the name of each record starts."""

HOOK = "helm.sh/hook"
RESOURCE_POLICY = "helm.sh/resource-policy"
RELEASE_NAME = "meta.helm.sh/release-name"
RELEASE_NAMESPACE = "meta.helm.sh/release-namespace"

_LABELS_READ_AS_ANNOTATIONS = (KEEP_UNTIL, JANITOR_TTL, JANITOR_EXPIRES)
"""`helm install --labels` can set these, and no flag of Helm's sets an annotation on a record."""

_RECORD_NAME = re.compile(re.escape(RECORD_PREFIX) + r"(?P<release>.+)\.v(?P<revision>[1-9][0-9]{0,8})")
_UID_NAMESPACE = uuid.UUID("5d0f6c0e-3f0b-4c56-9c55-7a1d1f6b8e21")
_COPIED_METADATA = ("resourceVersion", "creationTimestamp", "deletionTimestamp", "managedFields", "ownerReferences")


class RecordName(NamedTuple):
    """What a record's name says. `parse_record_name` makes it."""

    release: str
    revision: int

    def __str__(self) -> str:
        return f"{RECORD_PREFIX}{self.release}.v{self.revision}"


def parse_record_name(obj: Obj) -> RecordName | None:
    """Return the release and the revision if Helm would take the object for one of its records."""
    match = _RECORD_NAME.fullmatch(obj["metadata"].get("name") or "")
    if not match or not any(is_a(kind, obj) for kind in DRIVERS.values()):
        return None
    if labels(obj).get("owner") != "helm" or labels(obj).get("name") != match["release"]:
        return None
    return RecordName(match["release"], int(match["revision"]))


def holds_releases(resource: Resource) -> bool:
    """Tell whether the resource is `RELEASE`. One that a job has stored has lost its verbs, and is not equal to it."""
    return resource.plural == RELEASE.plural and resource.group == RELEASE.group


def is_release(obj: Obj) -> bool:
    return obj["kind"] == RELEASE.kind and is_a(RELEASE, obj)


def means_releases(word: str) -> bool:
    """Tell whether a word names Helm's releases in full. A bare `Release` could mean a CRD, such as Crossplane's."""
    return word.lower() in ("releases.helm.sh", "release.helm.sh")


def group_records(objects: Iterable[Obj]) -> dict[tuple[str, str], list[Obj]]:
    """Sort the records among some objects by their release's namespace and name. Each release's newest comes last."""
    found = [(name, obj) for obj in objects if (name := parse_record_name(obj))]
    found.sort(key=lambda entry: entry[0].revision)
    by_release: dict[tuple[str, str], list[Obj]] = {}
    for name, record in found:
        by_release.setdefault((record["metadata"]["namespace"], name.release), []).append(record)
    return by_release


def release_from(record: Obj) -> Obj:
    """Make the release as it is if this record is its newest. Only the record's metadata is read."""
    name = parse_record_name(record)
    assert name, "only a record makes a release"
    uid = str(uuid.uuid5(_UID_NAMESPACE, cache_key(record)))

    # kubectl's annotation would hold the whole record, with the values.
    marks = {key: value for key, value in annotations(record).items() if key != LAST_APPLIED}
    for key in _LABELS_READ_AS_ANNOTATIONS:
        if key in labels(record):
            marks.setdefault(key, labels(record)[key])
    if REJECTED in labels(record) and not marks.get(REJECTED, "").startswith(uid):
        marks[REJECTED] = f"{uid} its deletion was rejected before its last deploy"

    metadata = {field: record["metadata"][field] for field in _COPIED_METADATA if field in record["metadata"]}
    metadata |= {"namespace": record["metadata"]["namespace"], "name": name.release, "uid": uid}
    return {
        "apiVersion": RELEASE.api_version,
        "kind": RELEASE.kind,
        "metadata": metadata | {"labels": labels(record), "annotations": marks},
        "status": status_of(record),
        "revision": name.revision,
        "driver": record["kind"].lower(),
    }


def labels_for(changed_annotations: dict[str, str | None]) -> dict[str, str | None]:
    """Return the labels that carry a postponement or a rejection over to the next revision. None removes a label."""
    changed_labels: dict[str, str | None] = {}
    if REJECTED in changed_annotations:
        changed_labels[REJECTED] = "true" if changed_annotations[REJECTED] else None
    for key in changed_annotations.keys() & {KEEP_UNTIL, POSTPONED_FROM}:
        until = changed_annotations[key]
        # A label cannot hold a colon, so the time is in ISO 8601's basic format, as in 20300131T180000Z.
        if until and not re.fullmatch(LABEL_VALUE, until):
            moment = parse_time(until)
            until = re.sub("[-:]", "", format_time(moment)) if moment else None
        changed_labels[key] = until
    return changed_labels


def status_of(release_or_record: Obj) -> str:
    """Return Helm's word for the state of a revision, such as `deployed`. An outline has it too."""
    return labels(release_or_record).get("status", "unknown")


def helm_is_at_work(release_or_record: Obj) -> bool:
    """Tell whether a Helm command is working on the release, or has died while it did."""
    status = status_of(release_or_record)
    return status.startswith("pending") or status == "uninstalling"


def belongs_to(release: Obj, obj: Obj) -> bool:
    """Tell whether both of Helm's annotations on a live object name this release."""
    return release_named_on(obj) == (release["metadata"]["namespace"], release["metadata"]["name"])


def release_named_on(obj: Obj) -> tuple[str | None, str | None]:
    """Return the namespace and the name of the release that Helm's annotations on an object name."""
    marks = annotations(obj)
    return marks.get(RELEASE_NAMESPACE), marks.get(RELEASE_NAME)


def is_spared_by_helm(obj: Obj) -> bool:
    """Tell whether `helm uninstall` leaves an object with these annotations where it is."""
    return str(annotations(obj).get(RESOURCE_POLICY, "")).strip().lower() == "keep"
