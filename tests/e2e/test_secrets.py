import base64

from deadhead.kube.provenance import LAST_APPLIED
from tests.environments import Env
from tests.proxy import status_reply


def test_secret_values_reach_no_result_diff_log_or_record(system, admin, namespace, proxy):
    env = Env(system, admin, namespace)

    def secret(name, value, **rest):
        return env("Secret", name, stringData={"password": value}, **rest)

    def quote_it(request):
        if request.method != "GET" and "quoted" in request.path:
            return status_reply(400, f'admission webhook "vet.example.com" denied: {request.body} {values}')
        return None

    values = ["old-hunter2", "new-hunter2", "theirs-hunter2"]
    values += [base64.b64encode(each.encode()).decode() for each in values]
    env.kubectl_apply([secret(name, values[0]) for name in ("changed", "orphan", "quoted-orphan")])
    env.plant(env("Secret", "contested", data={"password": values[5]}), manager="operator")
    copy = {"annotations": {LAST_APPLIED: values[1], "copy": values[1]}}
    good = [secret("changed", values[1]), secret("new", values[1], metadata=copy)]
    bad = [
        secret("quoted", values[1]),
        secret("contested", values[1]),
        secret("tls", values[1], type="kubernetes.io/tls"),
    ]
    proxy.intercept = quote_it
    system.policy(environments={}, via=proxy)
    worker = system.worker("--loglevel=debug")

    plan, failed, pruned = env.apply(good, dry_run=True, prune=True), env.apply(good + bad), env.prune(good + bad)

    assert plan.details["diff"][0]["lines"] == ["- data.password: ***", "+ data.password: ***"]
    assert "no backup" in env.told(plan)["orphan"] and "no backup" in env.told(pruned)["orphan"]
    assert "vet.example.com" in env.told(failed)["quoted"] and "vet.example.com" in env.told(pruned)["quoted-orphan"]
    assert 'conflict with "operator"' in env.told(failed)["contested"] and "--force" in env.told(failed)["contested"]
    assert "data[tls.crt]: Required value" in env.told(failed)["tls"]
    redis = system.ledger.store.redis
    stored = [redis.get(key) for key in redis.scan_iter(_type="string") if ":manifests:" not in key]
    everything = str([plan, failed, pruned, system.audit(), worker.output(), stored])
    assert [value for value in values if value in everything] == []
