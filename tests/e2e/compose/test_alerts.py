import re
import shutil
import subprocess
from pathlib import Path

import pytest

from deadhead.monitoring.metrics import exposition
from deadhead.schema.policy import Policy
from deadhead.schema.policy.pods import Pods

ROOT = Path(__file__).parents[3]
METRIC = r"\bdeadhead_[a-z_]+"


def test_the_rules_use_only_metrics_that_are_served_and_the_docs_list_them_all(ledger):
    served = set(re.findall(METRIC, exposition(ledger, Policy(pods=Pods())).decode()))

    def named(path):
        return set(re.findall(METRIC, (ROOT / path).read_text()))

    assert set() < named("compose/alerts.yaml") | named("compose/kubernetes/autoscaling.yaml") <= served
    assert named("docs/operating.md") == served


@pytest.fixture
def promtool(tmp_path):
    """From PATH, else unpacked from Debian's package, which needs no root. conda-forge's Prometheus lacks it."""
    if found := shutil.which("promtool"):
        return found
    if not shutil.which("apt-get"):
        pytest.skip("unavoidable: promtool is not on PATH, and there is no apt-get to fetch it")
    (tmp_path / "lists" / "partial").mkdir(parents=True)
    apt = ["apt-get", "-qq", f"-oDir::State::Lists={tmp_path / 'lists'}", f"-oDir::Cache={tmp_path}"]
    subprocess.run([*apt, "update"], check=True)
    # Newer releases give it a package of its own.
    assert any(not subprocess.call([*apt, "download", each], cwd=tmp_path) for each in ("promtool", "prometheus"))
    subprocess.run(["dpkg", "--extract", next(tmp_path.glob("*.deb")), tmp_path], check=True)
    return tmp_path / "usr/bin/promtool"


def test_prometheus_accepts_the_metrics_and_fires_each_rule(ledger, promtool):
    subprocess.run([promtool, "check", "metrics"], input=exposition(ledger, Policy(pods=Pods())), check=True)
    subprocess.run([promtool, "test", "rules", Path(__file__).with_name("alerts-test.yaml")], check=True)
