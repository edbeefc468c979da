"""A Helm preview whose running pod has a claim, under the rules and the events of docs/guides/previews.md."""

import json
from pathlib import Path
from typing import NamedTuple

import pytest
import yaml

from tests.docs import blocks_under, commands_under

PAGE = "guides/previews.md"


class Layout(NamedTuple):
    """One of the page's two ways to lay previews out."""

    heading: str
    namespace: str
    release: str
    event_number: int
    restore: tuple[str, ...]


OWN_NAMESPACE = Layout("A Namespace for each pull request", "preview-12", "shop", 0, ("namespace/preview-12",))
SHARED = Layout("Several releases in a shared namespace", "previews", "pr-12", 1, ("release/pr-12", "-n=previews"))


@pytest.mark.parametrize("layout", [OWN_NAMESPACE, SHARED], ids=["own namespace", "shared namespace"])
def test_a_preview_goes_with_its_claim_and_comes_back_with_its_data(operator, layout):
    [policy] = map(yaml.safe_load, blocks_under(layout.heading, "yaml", PAGE))
    [events] = blocks_under("5. Delete a preview when its pull request closes", "json", PAGE)
    event = json.loads(events.splitlines()[layout.event_number])

    def in_preview(script):
        operator.sh(f"kubectl rollout status -n {layout.namespace} deploy/{layout.release} --timeout=5m")
        return operator.sh(f"kubectl exec -n {layout.namespace} deploy/{layout.release} -- sh -c '{script}'")

    def claim():
        return operator.get("pvc", layout.release, "-n", layout.namespace)

    (operator.folder / "chart").symlink_to(Path(__file__).with_name("preview"))
    deploy = commands_under(layout.heading, PAGE)
    operator.sh(deploy)
    in_preview("echo 42 > /data/orders")
    old_claim = claim()
    operator.sh(commands_under("3. Make a token for CI", PAGE))
    operator.install({"policy": policy | {"mode": "enforce"}})

    with operator.api("ci.token") as api:
        job = api.post("/v1/events", json=event).raise_for_status().json()["id"]
        operator.wait(lambda: api.get(f"/v1/jobs/{job}").json()["conclusion"] == "succeeded", "the preview to go")

    assert not claim()
    assert not operator.get("pods", "-n", layout.namespace)
    assert operator.sh(f"helm list -q -n {layout.namespace}") == ""

    operator.deadhead("restore", *layout.restore)

    assert in_preview("cat /data/orders") == "42\n"
    assert claim()["metadata"]["uid"] != old_claim["metadata"]["uid"]
    assert operator.sh(f"helm list -q -n {layout.namespace}") == f"{layout.release}\n"
    operator.sh(deploy)
