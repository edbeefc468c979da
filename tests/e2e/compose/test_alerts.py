import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from deadhead.ledger.keys import RULE_RESULTS
from deadhead.monitoring.metrics import exposition
from deadhead.schema.policy import Policy
from deadhead.schema.policy.pods import Pods
from tests.e2e.compose.charts import CHART, rendered

ROOT = Path(__file__).parents[3]
METRIC = r"\bdeadhead_[a-z_]+"


def test_the_rules_use_only_metrics_that_are_served_and_the_docs_list_them_all(ledger):
    served = set(re.findall(METRIC, exposition(ledger, Policy(pods=Pods())).decode()))

    def named(path):
        return set(re.findall(METRIC, (ROOT / path).read_text()))

    assert set() < named("compose/chart/files/alerts.yaml") | named("compose/kubernetes/autoscaling.yaml") <= served
    assert named("docs/operating.md") == served


@pytest.fixture(scope="module")
def promtool(tmp_path_factory):
    """From PATH, else unpacked from Debian's package, which needs no root. conda-forge's Prometheus lacks it."""
    if found := shutil.which("promtool"):
        return found
    if not shutil.which("apt-get"):
        pytest.skip("unavoidable: promtool is not on PATH, and there is no apt-get to fetch it")
    tmp_path = tmp_path_factory.mktemp("promtool")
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


def test_the_charts_rules_see_only_their_own_namespace(promtool, tmp_path):
    rules = rendered({"prometheusRule": {"enabled": True}})["PrometheusRule", "deadhead"]["spec"]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules))
    series = {'deadhead_workers{namespace="deadhead"}': 0, 'deadhead_workers{namespace="another"}': 2}
    series |= {'deadhead_redis_up{namespace="deadhead"}': 1, 'deadhead_jobs{namespace="another", state="stuck"}': 1}

    firing = 'count by (alertname) (ALERTS{alertstate="firing"})'
    evaluate(promtool, tmp_path, series, {firing: '{alertname="DeadheadNoWorker"}'}, "rules.yaml")


def test_each_panel_of_the_dashboard_shows_something_of_the_real_metrics(ledger, promtool, tmp_path):
    ledger.store.redis.hset(RULE_RESULTS, "previews default deleted", 1)
    samples = exposition(ledger, Policy(pods=Pods())).decode().splitlines()
    series = {line.rpartition(" ")[0]: 1 for line in samples if not line.startswith("#")}
    panels = json.loads((CHART / "files/dashboard.json").read_text())["panels"]
    queries = [target["expr"].replace("$namespace", ".*") for panel in panels for target in panel["targets"]]

    assert len(queries) >= len(panels) > 0
    evaluate(promtool, tmp_path, series, {f"group({each})": "{}" for each in queries})


def evaluate(promtool, folder, series, expected, *rule_files):
    """Each query must give the value 1, with those labels."""
    test = {
        "interval": "1m",
        "input_series": [{"series": name, "values": f"{value}x30"} for name, value in series.items()],
        "promql_expr_test": [
            {"expr": query, "eval_time": "30m", "exp_samples": [{"labels": labels, "value": 1}]}
            for query, labels in expected.items()
        ],
    }
    (folder / "test.yaml").write_text(yaml.safe_dump({"rule_files": list(rule_files), "tests": [test]}))
    subprocess.run([promtool, "test", "rules", folder / "test.yaml"], check=True)
