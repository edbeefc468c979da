"""Picks one environment from what `tk export`, `tk show` or `tk eval` has written."""

from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from deadhead.base.documents import Document
from deadhead.base.errors import InvalidInput
from deadhead.features.tanka.environment import Environment, entry_of, read_static
from deadhead.features.tanka.export import Rendered, read_export
from deadhead.features.tanka.request import LABEL, desired_state, is_environment
from deadhead.kube.manifests import Manifest, extract
from deadhead.kube.objects import Obj, labels
from deadhead.schema.fields import nearest


@dataclass(frozen=True)
class Source:
    label: str
    objects: list[Obj]
    environment: Environment | None


def load(path: Path, env: Path | None = None, name: str | None = None) -> Source:
    """`env` is the environment's folder, and `name` tells inline environments apart."""
    rendered = read_export(path)
    manifests = list(chain(*rendered.values()))
    if env is None or not manifests:
        return Source(*desired_state(manifests), None)
    folder, entry = entry_of(env)
    if (spec_file := folder / "spec.json").exists():
        environment = read_static(spec_file, entry)
        if name not in (None, environment.name):
            raise InvalidInput(f"the environment in {env} is named {environment.name}, not {name}")
    elif any(is_environment(each.obj) for each in manifests):
        environment, rendered = _inline(manifests, entry, name)
    elif name:
        # The spec is in Jsonnet, so the label can only pick from what Tanka has rendered already.
        environment = Environment.of({}, name, entry, name)
        return Source(*desired_state(_belonging(rendered, environment)), environment)
    else:
        raise InvalidInput(f"{env} has no spec.json; if its environment is inline, give its name with --name")
    if not environment.spec.inject_labels:
        raise InvalidInput(f"{environment.name} does not set spec.injectLabels, and needs it to tell its objects apart")
    chosen = [Manifest(environment.render(each.obj), each.position) for each in _belonging(rendered, environment)]
    return Source(*desired_state(chosen), environment)


def _inline(manifests: list[Manifest], entry: str, name: str | None) -> tuple[Environment, Rendered]:
    """`tk eval` shows an inline environment as an object, with the manifests under `data`."""
    for stray in (each for each in manifests if not is_environment(each.obj)):
        raise stray.refusal("is outside the `data` of any environment")
    names = [each.obj["metadata"]["name"] for each in manifests]
    chosen = [each for each, its in zip(manifests, names, strict=True) if name in (None, its)]
    if not chosen:
        raise InvalidInput(f"no environment is named {name} ({nearest(name or '', names)})")
    if len(chosen) > 1:
        raise InvalidInput(f"{len(chosen)} environments are mixed; choose one with --name: {', '.join(names[:10])}")
    obj, position = chosen[0].obj, chosen[0].position
    inside = extract([Document({"data": obj.get("data") or {}}, position)])
    return Environment.of(obj, obj["metadata"]["name"], entry, position), {"": inside}


def _belonging(rendered: Rendered, environment: Environment) -> list[Manifest]:
    """Leaves out what belongs to another environment. Where that cannot be told, nothing is guessed."""
    mixed = len(rendered.keys() - {""}) > 1
    foreign = any(labels(each.obj).get(LABEL) not in (None, environment.label) for each in chain(*rendered.values()))
    chosen = []
    for entry, manifests in rendered.items():
        for manifest in manifests:
            label = labels(manifest.obj).get(LABEL)
            if label is None and (foreign or mixed) and not entry:
                raise manifest.refusal(f"has no {LABEL} label, and stands among objects of other environments")
            if label == environment.label or (label is None and entry in ("", environment.entry)):
                chosen.append(manifest)
    if any(rendered.values()) and not chosen:
        raise InvalidInput(f"none of the objects belongs to {environment.name}, whose label is {environment.label}")
    return chosen
