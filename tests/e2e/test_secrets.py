"""The values of a Secret in a Tanka environment leak nowhere, even where the cluster's answers quote them."""

import base64

from deadhead.kube.provenance import LAST_APPLIED
from tests.environments import Env
from tests.proxy import status_reply


def encoded(value):
    return base64.b64encode(value.encode()).decode()


OLD_PASSWORD = "old-hunter2"
NEW_PASSWORD = "new-hunter2"
OPERATORS_PASSWORD = "theirs-hunter2"
PASSWORDS = [OLD_PASSWORD, NEW_PASSWORD, OPERATORS_PASSWORD]
SECRET_VALUES = PASSWORDS + [encoded(password) for password in PASSWORDS]


def refuse_and_quote_the_values(request):
    """Play an admission webhook that refuses each write to a Secret named `quoted...`, and quotes every value."""
    if request.method != "GET" and "quoted" in request.path:
        return status_reply(400, f'admission webhook "vet.example.com" denied: {request.body} {SECRET_VALUES}')
    return None


def test_secret_values_reach_no_result_diff_log_or_record(system, admin, namespace, proxy):
    env = Env(system, admin, namespace)

    def secret(name, password, **fields):
        return env("Secret", name, stringData={"password": password}, **fields)

    # kubectl also leaves a copy of each value in an annotation. Another field manager owns the password of `contested`.
    env.kubectl_apply([secret(name, OLD_PASSWORD) for name in ("changed", "orphan", "quoted-orphan")])
    env.plant(env("Secret", "contested", data={"password": encoded(OPERATORS_PASSWORD)}), manager="operator")
    copies_in_annotations = {"annotations": {LAST_APPLIED: NEW_PASSWORD, "copy": NEW_PASSWORD}}
    accepted = [secret("changed", NEW_PASSWORD), secret("new", NEW_PASSWORD, metadata=copies_in_annotations)]
    refused = [
        secret("quoted", NEW_PASSWORD),
        secret("contested", NEW_PASSWORD),
        secret("tls", NEW_PASSWORD, type="kubernetes.io/tls"),  # It lacks the keys that this type requires.
    ]
    proxy.intercept = refuse_and_quote_the_values
    system.policy(environments={}, via=proxy)
    worker = system.worker("--loglevel=debug")

    plan = env.apply(accepted, dry_run=True, prune=True)
    failed_apply = env.apply(accepted + refused)
    prune = env.prune(accepted + refused)

    # The diff and the reasons still say what happened.
    assert plan.details["diff"][0]["lines"] == ["- data.password: ***", "+ data.password: ***"]
    assert env.told(plan)["orphan"].startswith("would-delete")
    apply_reasons = env.told(failed_apply)
    assert "vet.example.com" in apply_reasons["quoted"]
    assert 'conflict with "operator"' in apply_reasons["contested"]
    assert "--force" in apply_reasons["contested"]
    assert "data[tls.crt]: Required value" in apply_reasons["tls"]
    prune_reasons = env.told(prune)
    assert prune_reasons["orphan"].startswith("deleted")
    assert "vet.example.com" in prune_reasons["quoted-orphan"]

    redis = system.ledger.store.redis
    stored = [redis.get(key) for key in redis.scan_iter(_type="string")]
    everything = str([plan, failed_apply, prune, system.audit(), worker.output(), stored])
    leaked = [value for value in SECRET_VALUES if value in everything]
    assert leaked == []
