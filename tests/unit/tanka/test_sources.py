"""One environment is picked from what `tk` has written, and a partial export is refused."""

import json
import os

import pytest
import yaml

from deadhead.base.errors import InvalidInput
from deadhead.features.tanka.request import LABEL
from deadhead.features.tanka.sources import load_source
from tests.environments import manifest

# The labels that Tanka gives to environments/default, environments/prod/eu, and shop-prod in environments/shop.
DEFAULT = "ef8004c80176691d8a0f3688c077aa401e0b6083174fa72e"
PROD_EU = "dc60e8be83da0597d56b58c88ba10ab807862cfc1658b46e"
SHOP_PROD = "272e293e018a2d44fdb0bcd0ca1918fdb17c70562a0302d5"


def write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value) if path.suffix == ".json" else yaml.safe_dump(value))
    return path


def names(source):
    return [obj["metadata"]["name"] for obj in source.objects]


def bare(name, **rest):
    """Return a ConfigMap as `tk eval` shows it, with neither a namespace nor a label."""
    return manifest("ConfigMap", name, **{"namespace": None, "label": None} | rest)


@pytest.fixture
def project(tmp_path):
    """A Tanka project with the static environments default and prod/eu, and the folder of the inline one, shop."""
    write(tmp_path / "jsonnetfile.json", {})
    for folder in ("default", "prod/eu"):
        spec = {"metadata": {"name": "overwritten"}, "spec": {"injectLabels": True, "expectVersions": {}}}
        write(tmp_path / "environments" / folder / "spec.json", spec)
    (tmp_path / "environments/shop").mkdir()
    return tmp_path


def test_an_export_is_read_whole(tmp_path):
    export = tmp_path / "export"
    files = {"a.yaml": "a", "deep/er/b.YML": "b", "c.json": "c", "d.k8s": "d", "../elsewhere/e.yaml": "e"}
    for file, name in files.items():
        write(export / file, manifest("ConfigMap", name))
    write(export / "manifest.json", dict.fromkeys(["a.yaml", "d.k8s"], "main.jsonnet"))
    write(export / "deep/manifest.json", manifest("ConfigMap", "f"))
    write(export / ".github/ci.yaml", {"on": "push"})
    write(export / "README.md", "notes")
    (export / "linked").symlink_to(tmp_path / "elsewhere")
    (export / "loop").symlink_to(export)

    source = load_source(export)

    assert (source.label, names(source)) == ("env", list("abcdef"))


def test_an_export_with_a_dangling_link_is_refused(tmp_path):
    export = write(tmp_path / "export/a.yaml", manifest("ConfigMap", "a")).parent
    (export / "dangling").symlink_to(tmp_path / "nowhere")
    with pytest.raises(InvalidInput, match=r"cannot read .*dangling"):
        load_source(export)


@pytest.mark.parametrize(
    ("file", "left", "message"),
    [
        ("b.yaml", None, r"lists 1 file that the folder lacks, such as .*b\.yaml"),
        (".c.yaml", None, "lists 1 file that the folder lacks"),
        ("b.yaml", "", r"b\.yaml, which holds no object"),
        ("b.yaml", "apiVersion:", r"b\.yaml, which holds no object"),
        ("manifest.json", "", r"manifest\.json is empty"),
        ("manifest.json", '{"a.yaml": "main', "not valid YAML or JSON"),
    ],
)
def test_a_partial_copy_of_an_export_is_refused(tmp_path, file, left, message):
    """`left` is what the copy has left of `file`, and None if the file is missing."""
    files = [write(tmp_path / name, manifest("ConfigMap", name)).name for name in ("a.yaml", "b.yaml", ".c.yaml")]
    write(tmp_path / "manifest.json", dict.fromkeys(files, "main.jsonnet"))
    (tmp_path / file).unlink()
    if left is not None:
        (tmp_path / file).write_text(left)
    with pytest.raises(InvalidInput, match=message):
        load_source(tmp_path)


def test_an_index_cannot_bring_in_a_file_from_outside(tmp_path):
    write(tmp_path / "outside.yaml", manifest("ConfigMap", "a"))
    write(tmp_path / "export/manifest.json", {"../outside.yaml": "main.jsonnet"})
    with pytest.raises(InvalidInput, match="that the folder lacks"):
        load_source(tmp_path / "export")


def test_a_listed_file_is_read_though_its_name_starts_with_a_dot(tmp_path):
    files = {"a.yaml": "a", ".b.yaml": "b", ".deep/c.yaml": "c"}
    for file, name in (files | {".unlisted.yaml": "e"}).items():
        write(tmp_path / "export" / file, manifest("ConfigMap", name))
    write(tmp_path / "export/manifest.json", dict.fromkeys(files, "main.jsonnet"))
    assert names(load_source(tmp_path / "export")) == list("abc")


def test_an_unlabelled_export_of_another_environment_is_not_adopted(project):
    """Its objects would get this environment's label, and make orphans of all the real ones."""
    export = write(project / "export/a.yaml", bare("a")).parent
    write(export / "manifest.json", {"a.yaml": "environments/default/main.jsonnet"})
    assert load_source(export, project / "environments/default").label == DEFAULT
    with pytest.raises(InvalidInput, match="none of the objects belongs to environments/prod/eu"):
        load_source(export, project / "environments/prod/eu")


def test_a_folder_past_the_limit_is_refused_unread(tmp_path):
    for name in ("a.yaml", "b.yaml"):
        os.truncate(write(tmp_path / name, {}), 40 * 2**20)
    with pytest.raises(InvalidInput, match="limit of 64 MiB"):
        load_source(tmp_path)


def test_one_environment_is_picked_from_a_mixed_export(project):
    for folder, label in {"default": DEFAULT, "eu": PROD_EU, "shop": SHOP_PROD, "unlabelled": None}.items():
        write(project / f"export/{folder}/web.yaml", manifest("ConfigMap", "web", label=label, data={"of": folder}))
    export = project / "export"
    environments = project / "environments"

    # The unlabelled object could be anyone's, until the index gives its origin.
    with pytest.raises(InvalidInput, match="stands among objects of other environments"):
        load_source(export, environments / "default")
    write(export / "manifest.json", {"unlabelled/web.yaml": "environments/unlabelled/main.jsonnet"})

    for folder, name, expected in [
        ("default", None, "default"),
        ("prod/eu", None, "eu"),
        ("shop", "shop-prod", "shop"),
    ]:
        assert [obj["data"]["of"] for obj in load_source(export, environments / folder, name).objects] == [expected]
    with pytest.raises(InvalidInput, match="none of the objects belongs to environments/default"):
        load_source(export / "eu", environments / "default")


def test_evaluated_jsonnet_gets_namespace_label_and_defaults(project):
    defaults = {"annotations": {"a": "default", "b": "default"}, "labels": {"team": "x"}}
    spec = {"spec": {"injectLabels": True, "namespace": "tanka", "resourceDefaults": defaults}}
    env = write(project / "environments/default/spec.json", spec).parent
    evaluated = {
        "a": bare("a", metadata={"annotations": {"a": "own"}}),
        "b": [bare("b", namespace="custom"), bare("c", metadata={"annotations": {"tanka.dev/namespaced": "no"}})],
    }

    source = load_source(write(project / "eval.json", evaluated), env)

    c, b, a = (obj["metadata"] for obj in source.objects)  # They are sorted by namespace.

    assert (a["namespace"], b["namespace"], c.get("namespace")) == ("tanka", "custom", None)
    assert (a["annotations"], a["labels"]) == ({"a": "own", "b": "default"}, {"team": "x", LABEL: DEFAULT})


def test_an_inline_environment_is_read_from_its_own_object(project):
    def inline(name):
        spec = {"injectLabels": True, "namespace": name}
        return manifest("Environment", name, None, None, "tanka.dev/v1alpha1", spec=spec, data={"x": bare("web")})

    file = write(project / "eval.json", [inline("shop-dev"), inline("shop-prod")])
    env = project / "environments/shop"

    source = load_source(file, env, "shop-prod")

    assert (source.label, source.objects[0]["metadata"]["namespace"]) == (SHOP_PROD, "shop-prod")
    with pytest.raises(InvalidInput, match="name it with --env"):
        load_source(file)
    with pytest.raises(InvalidInput, match="with --name"):
        load_source(file, env)
    with pytest.raises(InvalidInput, match="shop-prod"):
        load_source(file, env, "shop-prd")


def test_tkrc_marks_the_root_before_jsonnetfile(project):
    write(project / "tkrc.yaml", {})
    write(project / "environments/jsonnetfile.json", {})
    assert (
        load_source(write(project / "eval.json", bare("a")), project / "environments/shop/../default").label == DEFAULT
    )


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"spec": {}}, "does not set spec.injectLabels"),
        ({"spec": {"injectLabels": "yes"}}, "spec.json: spec: injectLabels"),
        ({"spec": {"contextNames": ["("]}}, "not a regular expression"),
        ({"server": "x", "spec": {"injectLabels": True}}, "deprecated key `server`"),
        ([], "not a Tanka environment"),
    ],
)
def test_an_unusable_spec_is_refused(project, spec, message):
    env = write(project / "environments/default/spec.json", spec).parent
    with pytest.raises(InvalidInput, match=message):
        load_source(write(project / "eval.json", bare("a")), env)
