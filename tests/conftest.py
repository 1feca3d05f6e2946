from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared_data():
    """The folder of outside test data, which lies beside the repository and is never copied in."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the outside test data in ../shared/data, which is absent")
    return folder


@pytest.fixture(scope="session")
def downloaded():
    """Real chat templates and tokenizers, which are too large for every run."""
    folder = Path(__file__).resolve().parents[1] / "build" / "downloaded"
    if not folder.is_dir():
        pytest.skip("needs the templates and tokenizers that `make test-long` downloads")
    return folder
