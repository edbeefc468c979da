"""Picks one environment from what `tk export`, `tk show` or `tk eval` has written.

The first two write objects that have their namespace and label already. `tk eval` writes them bare, and an export may
mix several environments. In those cases the command needs `--env`, which names the environment's folder.
"""

from dataclasses import dataclass
from pathlib import Path

from deadhead.base.documents import Document
from deadhead.base.errors import InvalidInput
from deadhead.features.tanka.environment import Environment, locate_environment, read_static_environment
from deadhead.features.tanka.export import UNKNOWN_ENTRY_FILE, ManifestsByEntryFile, all_manifests, read_export
from deadhead.features.tanka.request import LABEL, check_desired_state, is_environment
from deadhead.kube.manifests import Manifest, extract_manifests
from deadhead.kube.objects import Obj, labels
from deadhead.schema.fields import spelling_hint


@dataclass(frozen=True)
class Source:
    """The checked manifests of one environment. `load_source` makes it, and `deadhead apply` and `prune` send it."""

    label: str
    objects: list[Obj]
    """The objects are in Tanka's order."""
    environment: Environment | None
    """None without `--env`, where only the manifests are known."""


def load_source(path: Path, env: Path | None = None, name: str | None = None) -> Source:
    """Read one environment's manifests. `env` is its folder, and `name` tells inline environments apart."""
    export = read_export(path)
    manifests = all_manifests(export)
    if env is None or not manifests:
        return _checked_source(manifests, environment=None)

    folder, entry_file = locate_environment(env)
    spec_file = folder / "spec.json"
    if spec_file.exists():
        environment = read_static_environment(spec_file, entry_file)
        if name not in (None, environment.name):
            raise InvalidInput(f"the environment in {env} is named {environment.name}, not {name}")
    elif any(is_environment(manifest.obj) for manifest in manifests):
        environment, export = _unpack_inline_environment(manifests, entry_file, name)
    elif name:
        # The spec is in Jsonnet, so nothing can be rendered here. The label only picks from what Tanka has rendered.
        environment = Environment.parse({}, name, entry_file, source=name)
        return _checked_source(_select_manifests(export, environment), environment)
    else:
        raise InvalidInput(f"{env} has no spec.json; if its environment is inline, give its name with --name")

    if not environment.spec.inject_labels:
        raise InvalidInput(f"{environment.name} does not set spec.injectLabels, and needs it to tell its objects apart")
    selected = _select_manifests(export, environment)
    rendered = [Manifest(environment.render(manifest.obj), manifest.position) for manifest in selected]
    return _checked_source(rendered, environment)


def _checked_source(manifests: list[Manifest], environment: Environment | None) -> Source:
    label, objects = check_desired_state(manifests)
    return Source(label, objects, environment)


def _unpack_inline_environment(
    manifests: list[Manifest], entry_file: str, name: str | None
) -> tuple[Environment, ManifestsByEntryFile]:
    """Pick one of the Environment objects that `tk eval` shows, and take its manifests out of its `data`."""
    for manifest in manifests:
        if not is_environment(manifest.obj):
            raise manifest.refusal("is outside the `data` of any environment")

    names = [manifest.obj["metadata"]["name"] for manifest in manifests]
    matching = [manifest for manifest in manifests if name in (None, manifest.obj["metadata"]["name"])]
    if not matching:
        raise InvalidInput(f"no environment is named {name} ({spelling_hint(name or '', names)})")
    if len(matching) > 1:
        raise InvalidInput(f"{len(matching)} environments are mixed; choose one with --name: {', '.join(names[:10])}")

    [chosen] = matching
    # The key `data` is kept, so that it appears in each manifest's position.
    data_manifests = extract_manifests([Document({"data": chosen.obj.get("data") or {}}, chosen.position)])
    environment = Environment.parse(chosen.obj, chosen.obj["metadata"]["name"], entry_file, source=chosen.position)
    return environment, {UNKNOWN_ENTRY_FILE: data_manifests}


def _select_manifests(export: ManifestsByEntryFile, environment: Environment) -> list[Manifest]:
    """Leave out the manifests of other environments. Where that cannot be told, nothing is guessed.

    A manifest's label decides. Without a label, the Jsonnet file that the export's index gives for it decides.
    """
    has_several_entry_files = len(export.keys() - {UNKNOWN_ENTRY_FILE}) > 1
    labels_in_use = {labels(manifest.obj).get(LABEL) for manifest in all_manifests(export)}
    has_other_labels = bool(labels_in_use - {None, environment.label})
    is_mixed = has_several_entry_files or has_other_labels

    selected = []
    for entry_file, manifests in export.items():
        for manifest in manifests:
            label = labels(manifest.obj).get(LABEL)
            if label is not None:
                belongs = label == environment.label
            elif entry_file != UNKNOWN_ENTRY_FILE:
                belongs = entry_file == environment.entry_file
            elif is_mixed:
                raise manifest.refusal(f"has no {LABEL} label, and stands among objects of other environments")
            else:
                belongs = True
            if belongs:
                selected.append(manifest)

    if any(export.values()) and not selected:
        raise InvalidInput(f"none of the objects belongs to {environment.name}, whose label is {environment.label}")
    return selected
