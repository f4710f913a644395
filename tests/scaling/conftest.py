import os
import uuid

import pytest
from scaling.servers import object_store

from corpusmill.store import Store


@pytest.fixture(scope="module")
def s3_server(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        # A developer's own profile or endpoint must never see a test run.
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        with object_store(tmp_path_factory.mktemp("seaweed")) as server:
            for name, value in server.environment.items():
                patch.setenv(name, value)
            yield server


@pytest.fixture
def prefix(s3_server, monkeypatch):
    """Sets CORPUSMILL_STORE to an empty store under this prefix of the bucket."""
    prefix = f"stores/{uuid.uuid4().hex}"
    monkeypatch.setenv("CORPUSMILL_STORE", f"s3://{s3_server.bucket}/{prefix}")
    return prefix


@pytest.fixture
def new_worker(tmp_path_factory, monkeypatch):
    """Moves to an empty home, and returns the store as it is seen from there."""

    def move():
        monkeypatch.setenv("CORPUSMILL_HOME", str(tmp_path_factory.mktemp("worker")))
        return Store.from_environment()

    return move
