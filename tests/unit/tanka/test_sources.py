import json
import os

import pytest
import yaml

from deadhead.base.errors import InvalidInput
from deadhead.features.tanka.environment import Environment, Spec
from deadhead.features.tanka.request import LABEL, prepare
from deadhead.features.tanka.sources import load
from tests.environments import manifest

DEFAULT = "ef8004c80176691d8a0f3688c077aa401e0b6083174fa72e"
PROD_EU = "dc60e8be83da0597d56b58c88ba10ab807862cfc1658b46e"
SHOP_PROD = "272e293e018a2d44fdb0bcd0ca1918fdb17c70562a0302d5"


def write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value) if path.suffix == ".json" else yaml.safe_dump(value))
    return path


def names(source):
    return [each["metadata"]["name"] for each in source.objects]


def bare(name, **rest):
    return manifest("ConfigMap", name, **{"namespace": None, "label": None} | rest)


@pytest.fixture
def project(tmp_path):
    write(tmp_path / "jsonnetfile.json", {})
    for folder in ("default", "prod/eu"):
        spec = {"metadata": {"name": "overwritten"}, "spec": {"injectLabels": True, "expectVersions": {}}}
        write(tmp_path / "environments" / folder / "spec.json", spec)
    (tmp_path / "environments/shop").mkdir()
    return tmp_path


def label_from(fields, name="environments/another-nice-go-test", labels=None):
    document = {"metadata": {"labels": labels}, "spec": {"tankaEnvLabelFromFields": fields, "injectLabels": True}}
    return Environment.parse(document, name, "main.jsonnet", "spec.json").label


def test_the_label_is_tankas():
    project = {"project": "an-equally-nice-project"}
    assert label_from([], "environments/a-nice-go-test") == "b06c09644f3892f5ac20e067d88b9decd7ce4a759a029e48"
    assert label_from([".metadata.name"]) == "fbb18730a5fcb147b253a16a0fefe303c826a4bf83acd668"
    assert label_from(["metadata.name", ".spec.namespace"]) == "30e7cd6df1accd0e9f9c5e9dfd45ab95c9a053fce22ea7bb"
    for labels in (project, {"a": "b"} | project):
        assert label_from([".metadata.labels.project"], labels=labels) == (
            "77053495e78947e7b46a541866b2317f88604ce4d24009f4"
        )
    assert label_from([".spec.injectLabels"]) == label_from([".metadata.name"], "true")


@pytest.mark.parametrize("field", [".metadata", ".metadata.name.nonExistent", ".metadata.labels.absent"])
def test_a_label_field_must_end_at_a_value(field):
    with pytest.raises(InvalidInput, match="is no text, number or boolean"):
        label_from([field])


@pytest.mark.parametrize(
    ("spec", "named"),
    [
        ({"apiServer": "10.0.0.1"}, True),
        ({"apiServer": "https://10.0.0.1:443/"}, True),
        ({"apiServer": "https://10.0.0.12"}, False),
        ({"apiserver": "https://10.0.0.12"}, False),
        ({"apiServer": "https://10.0.0"}, False),
        ({"apiServer": "https://10.0.0.1:6443"}, False),
        ({"contextNames": ["dev", "prod-.*"]}, True),
        ({"contextNames": ["prod"]}, False),
        ({"apiServer": "10.0.0.1", "contextNames": ["dev"]}, False),
        ({"apiServer": ""}, True),
    ],
)
def test_which_cluster_a_spec_names(spec, named):
    assert Spec.model_validate(spec).names("https://10.0.0.1", "prod-eu") is named


@pytest.mark.parametrize(
    ("given", "ordered"),
    [
        ("Service:a/a Deployment:a/a CustomResourceDefinition:a/a", [2, 0, 1]),
        ("B:a/a C:a/a A:a/a APIService:a/a", [3, 2, 0, 1]),
        ("ConfigMap:b/a ConfigMap:a/b ConfigMap:a/a", [2, 1, 0]),
    ],
)
def test_the_order_is_tankas(given, ordered):
    parts = [each.replace(":", "/").split("/") for each in given.split()]
    objects = [manifest(kind, name, namespace) for kind, namespace, name in parts]
    assert prepare(objects) == (None, "env", [objects[each] for each in ordered])


def nested(levels):
    return [nested(levels - 1)] if levels else 0


@pytest.mark.parametrize(
    ("manifests", "message"),
    [
        ([], "empty"),  # Tanka would prune everything.
        ([None, {"apiVersion": "v1", "kind": "List", "items": []}], "empty"),
        ({}, "must be a list"),
        ([bare("a", label="x"), bare("b")], r"manifests\[1\]: ConfigMap b has no tanka.dev/environment label"),
        ([bare("a", label="x"), bare("b", label="y")], "2 environments are mixed"),
        ([bare("a", label="x,other!=y")], "not a valid label value"),
        ([bare("a", label="x")] * 2, "duplicate"),
        ([bare("a", label="x", data={"k": b"bytes"})], "not JSON"),
        ([bare("a", label="x", data=nested(100))], "deeper than the limit of 100"),
        ([bare(f"a{n}", label="x") for n in range(20_001)], "limit of 20,000"),
    ],
)
def test_a_request_is_refused(manifests, message):
    with pytest.raises(InvalidInput, match=message):
        prepare(manifests)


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

    source = load(export)

    assert (source.label, names(source)) == ("env", list("abcdef"))
    (export / "dangling").symlink_to(tmp_path / "nowhere")
    with pytest.raises(InvalidInput, match=r"cannot read .*dangling"):
        load(export)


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
    files = [write(tmp_path / name, manifest("ConfigMap", name)).name for name in ("a.yaml", "b.yaml", ".c.yaml")]
    write(tmp_path / "manifest.json", dict.fromkeys(files, "main.jsonnet"))
    (tmp_path / file).unlink()
    if left is not None:
        (tmp_path / file).write_text(left)
    with pytest.raises(InvalidInput, match=message):
        load(tmp_path)


def test_an_index_cannot_bring_in_a_file_from_outside(tmp_path):
    write(tmp_path / "outside.yaml", manifest("ConfigMap", "a"))
    write(tmp_path / "export/manifest.json", {"../outside.yaml": "main.jsonnet"})
    with pytest.raises(InvalidInput, match="that the folder lacks"):
        load(tmp_path / "export")


def test_a_listed_file_is_read_though_its_name_starts_with_a_dot(tmp_path):
    files = {"a.yaml": "a", ".b.yaml": "b", ".deep/c.yaml": "c"}
    for file, name in (files | {".unlisted.yaml": "e"}).items():
        write(tmp_path / "export" / file, manifest("ConfigMap", name))
    write(tmp_path / "export/manifest.json", dict.fromkeys(files, "main.jsonnet"))
    assert names(load(tmp_path / "export")) == list("abc")


def test_an_unlabelled_export_of_another_environment_is_not_adopted(project):
    """Its objects would get this environment's label, and make orphans of all the real ones."""
    export = write(project / "export/a.yaml", bare("a")).parent
    write(export / "manifest.json", {"a.yaml": "environments/default/main.jsonnet"})
    assert load(export, project / "environments/default").label == DEFAULT
    with pytest.raises(InvalidInput, match="none of the objects belongs to environments/prod/eu"):
        load(export, project / "environments/prod/eu")


def test_a_folder_past_the_limit_is_refused_unread(tmp_path):
    for name in ("a.yaml", "b.yaml"):
        os.truncate(write(tmp_path / name, {}), 40 * 2**20)
    with pytest.raises(InvalidInput, match="limit of 64 MiB"):
        load(tmp_path)


def test_one_environment_is_picked_from_a_mixed_export(project):
    for folder, label in {"default": DEFAULT, "eu": PROD_EU, "shop": SHOP_PROD, "unlabelled": None}.items():
        write(project / f"export/{folder}/web.yaml", manifest("ConfigMap", "web", label=label, data={"of": folder}))
    export, environments = project / "export", project / "environments"
    with pytest.raises(InvalidInput, match="stands among objects of other environments"):
        load(export, environments / "default")
    write(export / "manifest.json", {"unlabelled/web.yaml": "environments/unlabelled/main.jsonnet"})

    for folder, name, expected in [
        ("default", None, "default"),
        ("prod/eu", None, "eu"),
        ("shop", "shop-prod", "shop"),
    ]:
        assert [each["data"]["of"] for each in load(export, environments / folder, name).objects] == [expected]
    with pytest.raises(InvalidInput, match="none of the objects belongs to environments/default"):
        load(export / "eu", environments / "default")


def test_evaluated_jsonnet_gets_namespace_label_and_defaults(project):
    defaults = {"annotations": {"a": "default", "b": "default"}, "labels": {"team": "x"}}
    spec = {"spec": {"injectLabels": True, "namespace": "tanka", "resourceDefaults": defaults}}
    env = write(project / "environments/default/spec.json", spec).parent
    evaluated = {
        "a": bare("a", metadata={"annotations": {"a": "own"}}),
        "b": [bare("b", namespace="custom"), bare("c", metadata={"annotations": {"tanka.dev/namespaced": "no"}})],
    }

    c, b, a = (each["metadata"] for each in load(write(project / "eval.json", evaluated), env).objects)

    assert (a["namespace"], b["namespace"], c.get("namespace")) == ("tanka", "custom", None)
    assert (a["annotations"], a["labels"]) == ({"a": "own", "b": "default"}, {"team": "x", LABEL: DEFAULT})


def test_an_inline_environment_is_read_from_its_own_object(project):
    def inline(name):
        spec = {"injectLabels": True, "namespace": name}
        return manifest("Environment", name, None, None, "tanka.dev/v1alpha1", spec=spec, data={"x": bare("web")})

    file, env = write(project / "eval.json", [inline("shop-dev"), inline("shop-prod")]), project / "environments/shop"

    source = load(file, env, "shop-prod")

    assert (source.label, source.objects[0]["metadata"]["namespace"]) == (SHOP_PROD, "shop-prod")
    for arguments, message in {(): "name it with --env", (env,): "with --name", (env, "shop-prd"): "shop-prod"}.items():
        with pytest.raises(InvalidInput, match=message):
            load(file, *arguments)


def test_tkrc_marks_the_root_before_jsonnetfile(project):
    write(project / "tkrc.yaml", {})
    write(project / "environments/jsonnetfile.json", {})
    assert load(write(project / "eval.json", bare("a")), project / "environments/shop/../default").label == DEFAULT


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
def test_a_spec_is_refused(project, spec, message):
    env = write(project / "environments/default/spec.json", spec).parent
    with pytest.raises(InvalidInput, match=message):
        load(write(project / "eval.json", bare("a")), env)
