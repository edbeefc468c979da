"""An object that a listing shows holds no Secret's values."""

from deadhead.features.kubevela.redaction import REDACTED, redacted
from deadhead.features.kubevela.trackers import PUBLISH_VERSION


def test_secret_values_go_wherever_they_are():
    # Every value that must go is "hush", and the two that must stay are "kept".
    secret_annotations = {"kapp.k14s.io/original": "hush", PUBLISH_VERSION: "p1"}
    secret = {
        "kind": "Secret",
        "metadata": {"annotations": secret_annotations},
        "data": {"a": "hush"},
        "stringData": "hush",
    }
    applied = {"app.oam.dev/last-applied-configuration": "hush", "note": "kept"}
    bundle = {"kind": "ManifestWork", "metadata": {"annotations": applied}, "data": {"a": "kept"}, "spec": [secret]}

    clean = redacted(bundle)

    assert "hush" not in str(clean)
    assert str(clean).count("kept") == 2
    [nested_secret] = clean["spec"]
    assert nested_secret["data"] == {"a": REDACTED}
    assert nested_secret["metadata"]["annotations"][PUBLISH_VERSION] == "p1"
