"""An application predates trackers if its KubeVela version is below v1.2.0-rc.1, in hashicorp/go-version's order."""

import pytest

from deadhead.features.kubevela.versions import VERSION, predates_trackers


def predates(version):
    return predates_trackers({"metadata": {"annotations": {VERSION: version}}})


@pytest.mark.parametrize(
    ("versions", "expected"),
    [
        ("v1.2.0-beta.3 v1.2.0-rc.0", True),
        ("v1.2.0-rc.1 1.2 v1.10.0-alpha.1", False),
        ("v1.1.0 1 1.1.99+x 1.2.0beta 1.2.0-rc 1.2.0-7 1.2.0-rc.1.x 1.2.0-rc.0.9 1.2-RC.2", True),
        ("1.2.0-rc.1+x 1.2.0-rc.10 1.2.0-rc.1.0 1.2.0-rc.2.x 1.2.0-rc.x 1.2.0-rc1 1.2.0.0-alpha 1.2.0.1 2", False),
        ("UNKNOWN master V1.1.0 1..2 1.1. 1.1\n \u0661.\u0661 " + "1" * 5000, None),
    ],
)
def test_a_version_is_earlier_or_later_or_unknown(versions, expected):
    answers = {version: predates(version) for version in versions.split(" ")}

    assert answers == dict.fromkeys(answers, expected)
