"""Specifies that YAML and JSON mean what they mean to the real kubectl."""

import json

import pytest
import yaml

from deadhead.base.documents import read_bytes
from tests.environments import kubectl

# Values whose type differs between YAML libraries.
SCALARS = """
    2024-01-31 2024-01-31T10:00:00Z = << 1:30 190:20:30.15 1e3 1E3 1e+3 1.5e3 1e-3 1e400 1e18 1.e3 .5 -.5 5. 1_000
    1_0.5 ._5 _1 1_ 0x1F 0X1f -0x1F 0x00000000000000001 0o17 017 018 -017 00 0.0 -0 0b101 0b2 0x y Y yEs n No ON oFF
    off ~ null NULL nUll True tRUE 9223372036854775807 1.10 1.0 1,000 +1 + . 1e 12e03 08.5 inf nan 0x1p3 ١٢ 500m 1.2.3
""".split()  # noqa: SIM905
COMPOUNDS = [
    "!!binary aGk=",
    "!!float 1",
    '!!int "3"',
    "!!str 1",
    "! 1",
    "!!timestamp 2024-01-01",
    "'yes'",
    "{1: a, 1.5: b, yes: c, 0x10: d, 2024-01-01: e}",
    "{<<: [{a: 1}, {a: 2, b: 2}], b: 3}",
    '{"<<": {a: 1}}',
    "[&x {a: 1}, *x]",
    "|\r\n  two\r\n  lines\r\n",
]
# kubectl reads only objects, so the values under test go into the field `v` of this one.
HEAD = {"apiVersion": "example.com/v1", "kind": "Sample", "metadata": {"name": "a"}}


@pytest.fixture
def as_kubectl_reads(tmp_path):
    """Return a function that has kubectl read an object, without a server, and gives the object's field `v`."""
    kubeconfig = tmp_path / "kubeconfig"
    kubeconfig.write_text("{apiVersion: v1, kind: Config}")

    def read(text):
        printed = kubectl(kubeconfig, "label", "--local", "-f-", "a=b", "-ojson", stdin=text)
        return json.loads(printed)["v"]

    return read


def test_yaml_means_what_it_means_to_kubectl(as_kubectl_reads):
    samples = SCALARS + COMPOUNDS
    text = yaml.safe_dump(HEAD) + "v:\n" + "".join(f"- {sample}\n" for sample in samples)

    [document] = read_bytes(text.encode(), "sample")

    for sample, actual, expected in zip(samples, document.value["v"], as_kubectl_reads(text), strict=True):
        assert (type(actual), actual) == (type(expected), expected), sample


def test_json_means_what_it_means_to_kubectl(as_kubectl_reads):
    # Each item is JSON that a YAML parser would change or refuse, such as a key of over 1,024 characters.
    tricky = f'["a\x85b\u2028 c\x7f",\t"\\ud83d\\ude00\\/", "\\ud83d", 1e3, 1.0, {{"{"k" * 1100}"\n: 1, "<<": 2}}]'
    text = json.dumps(HEAD | {"v": 0}).replace("0}", f"{tricky}}}")

    [document] = read_bytes(text.encode(), "sample")

    assert json.dumps(document.value["v"], sort_keys=True) == json.dumps(as_kubectl_reads(text), sort_keys=True)
