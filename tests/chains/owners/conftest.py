import pytest

from tests.receivers import Hooks


@pytest.fixture
def hooks(tmp_path):
    with Hooks(tmp_path) as hooks:
        yield hooks
