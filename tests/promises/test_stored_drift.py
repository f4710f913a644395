"""A stored summary of a model's inputs still gives its verdict. The samples are never rewritten."""

import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from corpusmill.cli.commands import app

ARCHIVES = sorted(Path(__file__).with_name("samples").glob("drift-*.tar.xz"))


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda archive: archive.name.partition(".")[0])
def test_a_log_is_measured_as_it_was(archive, tmp_path, monkeypatch):
    shutil.unpack_archive(archive, tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    before = json.loads(Path("outcome.json").read_text())
    now = json.loads(CliRunner().invoke(app, ["drift", "model", "log.csv", "--json"]).stdout)
    assert now.keys() >= before.keys() and now["drifted"] is before["drifted"] is True
    for name, check in before["checks"].items():
        assert now["checks"][name]["drifted"] == check["drifted"]
    novelty = before["checks"]["novelty"]
    assert now["checks"]["novelty"]["observed"] == pytest.approx(novelty["observed"], abs=0.01)
