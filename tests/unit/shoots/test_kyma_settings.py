"""Bad settings under `shoots.kyma` are refused by name, and the refusal quotes no secret."""

import pytest

from deadhead.base.errors import InvalidInput
from deadhead.schema.fields import validate
from deadhead.schema.policy.kyma import Kyma


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"tokenUrl": "http://auth"}, "tokenUrl needs brokerUrl and clientId"),
        ({"clientSecretFile": "secret"}, "clientSecretFile needs tokenUrl"),
        ({"databaseUrl": "postgresql://db/broker"}, "databaseUrl needs brokerUrl"),
        ({"databaseUrl": "postgresql://u:hunter2@db/broker"}, "must hold no password"),
        ({"databaseUrl": "postgresql://db/broker?password=hunter2"}, "must hold no password"),
        ({"databaseUrl": "host=db password=hunter2"}, "must be a URL"),
        ({"brokerUrl": "https://u:hunter2@keb"}, "URL without credentials"),
        ({"provisionerUrl": "kcp-provisioner:3000"}, "an http or https URL"),
        ({"clientSecret": "hunter2"}, "did you mean clientSecretFile"),
    ],
)
def test_bad_settings_are_named_and_show_no_secret(settings, complaint):
    with pytest.raises(InvalidInput, match=complaint) as failure:
        validate(Kyma, settings, "policy")
    assert "hunter2" not in str(failure.value)
