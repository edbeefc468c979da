"""A request is made only of a file whose meaning is certain, and stores no secret."""

import json
import subprocess
import sys

import pytest

from deadhead.base.errors import InvalidInput
from deadhead.features.snow import prepare
from deadhead.features.snow.config import load_config
from deadhead.features.snow.validation import check_config
from tests.snow_files import edited, pick

pytestmark = pytest.mark.usefixtures("no_network")


@pytest.mark.parametrize(
    ("objects", "words"),
    [
        (edited()[1:], "holds 0"),  # The Cluster is the first object.
        ([*edited(), pick(edited(), "cluster")], "holds 2"),
        ([*edited(), pick(edited(), "cp")], "edge-cp is in the file twice"),
        ([*edited(), "text"], "not a Kubernetes object"),
        (edited({"cp./metadata.namespace": "other"}), "must be the Cluster's"),
        (edited({"cluster./metadata.name": "../x"}), "metadata.name"),
        (edited({"cp.amiID": "x" * 300_000}), "larger than the limit"),
    ],
)
def test_no_request_is_made_of_an_unclear_file(objects, words):
    with pytest.raises(InvalidInput, match=words):
        prepare(objects)


def test_a_request_holds_what_the_cluster_refers_to_and_no_secret():
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"credentials": "hush"}}
    edits = {
        "cluster.licenseToken": "hush",
        "cluster.clusterNetwork.cniConfig.cilium.helmValues": {"tls": {"key": "hush"}},
        "cluster.proxyConfiguration": {"httpProxy": "http://me:hush@proxy:1", "httpsProxy": "https://hush@proxy:2"},
        "cluster.packages.controller.env": ["TOKEN=hush"],
        "cluster./metadata.annotations": {"kubectl.kubernetes.io/last-applied-configuration": "hush"},
    }
    namespace, name, objects = prepare([*edited(edits, namespace=""), secret])
    assert (namespace, name) == ("default", "edge")
    assert [obj["metadata"]["name"] for obj in objects] == ["edge", "edge", "edge-cp", "edge-workers"]
    assert "hush" not in json.dumps(objects)
    assert check_config(load_config(objects)) == []


def test_preparing_a_request_imports_nothing_heavy():
    script = "import sys, deadhead.features.snow; print({'kubernetes', 'celery', 'botocore'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
