"""Real client libraries against a real server on SmolLM2. `make test-clients` runs it."""

import os
import subprocess

import pytest

from benchmarks.server_load import MODEL, metric, served
from tests.support import clients

PYTHON = os.environ.get("CLIENTS_PYTHON")
pytestmark = pytest.mark.skipif(not PYTHON, reason="needs what `make test-clients` installs")


@pytest.fixture(scope="module")
def server():
    # So small a model rambles, so its replies are kept short, and count although they are forced.
    with served(MODEL, "--default-max-tokens", "56", "--forced-finish-reason", "stop") as server:
        yield server


@pytest.mark.parametrize("name", clients.CLIENTS)
def test_a_structured_answer_and_a_tool_loop(server, name):
    subprocess.run([PYTHON, clients.__file__, name, str(server.base_url)], check=True, timeout=900)
    for status in ("400", "404", "500"):
        assert not metric(server, "constrain_requests_total", status=status)
