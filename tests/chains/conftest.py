from contextlib import ExitStack

import pytest

from tests.in_process import InProcess


@pytest.fixture
def system(plane, redis_server, tmp_path):
    with ExitStack() as stack:
        yield InProcess(plane, redis_server.url, tmp_path, stack)
