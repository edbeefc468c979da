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


@pytest.mark.skipif(not shutil.which("promtool"), reason="Prometheus's promtool is not on PATH")
def test_prometheus_accepts_the_metrics_and_fires_each_rule(ledger):
    subprocess.run(["promtool", "check", "metrics"], input=exposition(ledger, Policy(pods=Pods())), check=True)
    subprocess.run(["promtool", "test", "rules", Path(__file__).with_name("alerts-test.yaml")], check=True)
