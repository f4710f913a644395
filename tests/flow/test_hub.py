"""Pinning and fetching a model from the real hub, into an empty cache and then offline."""

import shutil
import subprocess
import sys

from trained_models import hub

PIN = """
import sys
from corpusmill.steps.resolve import pin_model
from corpusmill.store import Store

base = pin_model(sys.argv[1], Store.from_environment())
assert base.config()["model_type"] == "bert"
print(base.folder() if sys.argv[2:] else base.commit)
"""


def test_pinning_downloads_no_weights_and_a_fetched_model_works_offline(
    tmp_path, private_home, monkeypatch
):
    name = hub("google/bert_uncased_L-2_H-128_A-2")
    monkeypatch.setenv("HF_HUB_CACHE", str(cache := tmp_path / "hub"))

    def pin(*fetch):
        command = [sys.executable, "-P", "-c", PIN, name, *fetch]
        process = subprocess.run(command, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        return process.stdout.strip()

    commit = pin()
    (snapshot,) = cache.glob(f"*/snapshots/{commit}")
    assert [file.name for file in snapshot.iterdir()] == ["config.json"]
    assert pin("fetch") == str(snapshot)
    files = {file.name for file in snapshot.iterdir()}
    assert files == {"config.json", "model.safetensors", "vocab.txt"}

    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert pin("fetch") == str(snapshot)
    # Without our record of the commit, and with the cache as transformers leaves it.
    shutil.rmtree(private_home / "store")
    (refs := snapshot.parents[1] / "refs").mkdir(exist_ok=True)
    (refs / "main").write_text(commit)
    assert pin("fetch") == str(snapshot)
