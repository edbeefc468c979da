"""A generated token or password is made once, stays private, and is replaced only when its file is deleted."""

import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from deadhead.base.errors import InvalidInput
from deadhead.base.local_secrets import api_token, flower_password


@pytest.fixture(autouse=True)
def _own_state_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))


def test_processes_that_start_together_agree_on_one_private_secret():
    with ThreadPoolExecutor(8) as pool:
        [token] = set(pool.map(lambda _: api_token(), range(8)))

    folder = token.file.parent
    assert list(folder.iterdir()) == [token.file]
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert stat.S_IMODE(token.file.stat().st_mode) == 0o600


def test_the_token_and_the_password_differ():
    assert api_token().value != flower_password().value


def test_a_secret_is_not_in_its_repr():
    token = api_token()
    assert token.value not in repr(token)


def test_an_emptied_file_is_refused_and_a_deleted_one_is_replaced():
    before = api_token()

    before.file.write_text("\n")
    with pytest.raises(InvalidInput, match="delete it to get a new secret"):
        api_token()

    before.file.unlink()
    assert api_token().value != before.value
