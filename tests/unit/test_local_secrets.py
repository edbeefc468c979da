import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from deadhead.base.errors import InvalidInput
from deadhead.base.local_secrets import api_token, flower_password


@pytest.fixture(autouse=True)
def _own_state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))


def test_processes_that_start_together_agree_on_one_private_secret():
    with ThreadPoolExecutor(8) as pool:
        [token] = set(pool.map(lambda _: api_token(), range(8)))

    assert list(token.file.parent.iterdir()) == [token.file]
    assert [stat.S_IMODE(path.stat().st_mode) for path in (token.file.parent, token.file)] == [0o700, 0o600]
    assert token.value != flower_password().value and token.value not in repr(token)


def test_an_emptied_file_is_refused_and_a_deleted_one_is_replaced():
    before = api_token()
    before.file.write_text("\n")
    with pytest.raises(InvalidInput, match="delete it to get a new secret"):
        api_token()
    before.file.unlink()
    assert api_token().value != before.value
