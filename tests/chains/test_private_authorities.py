"""Each service has a CA file of its own, so that trusting one changes nothing for another."""

import pytest

from deadhead.base.errors import Transient
from deadhead.features.shoots.kyma.broker import Broker
from deadhead.monitoring.writes import post
from deadhead.sandbox.web import Reply, WebServer
from deadhead.schema.policy.kyma import Kyma
from tests.certificates import Certificate

CALLS = {
    "kyma": lambda url, ca_file: Broker(url, Kyma(ca_file=ca_file)).instances(["runtime-a"], "a"),
    "webhook": lambda url, ca_file: post(url, ca_file, {}, "json"),
}


@pytest.mark.parametrize("service", CALLS)
def test_a_service_trusts_its_own_ca_file_and_no_other(tmp_path, service):
    own_authority = Certificate(tmp_path, "own")
    other_authority = Certificate(tmp_path, "other")
    tls = Certificate(tmp_path, "server", own_authority, ["127.0.0.1"]).for_a_server()
    call_service = CALLS[service]

    with WebServer(lambda _: Reply(200, {"data": [], "totalCount": 0}), tls=tls) as server:
        call_service(server.url, own_authority.file)
        trusted_calls = len(server.calls)
        for ca_file in (None, other_authority.file):
            with pytest.raises(Transient, match="certificate"):
                call_service(server.url, ca_file)

    assert trusted_calls > 0
    assert len(server.calls) == trusted_calls
