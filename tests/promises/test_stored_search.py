"""An index outlives a release, so a stored model keeps its vectors and the version they name."""

import json
import shutil
from pathlib import Path

import pytest

from corpusmill import load_model

ARCHIVES = sorted(Path(__file__).with_name("samples").glob("search-*.tar.xz"))


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda archive: archive.name.partition(".")[0])
def test_a_search_model_answers_as_it_did(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path, filter="data")
    files = sorted(tmp_path.glob("*/answers.json"))
    assert len(files) == 4
    for file in files:
        kept = json.loads(file.read_text())
        answers = load_model(file.with_name("model")).predict(kept["inputs"])
        # Another CPU may round an int8 activation the other way.
        tolerance = 0.02 if "int8" in file.parent.name else 1e-4
        for now, before in zip(answers, kept["answers"], strict=True):
            assert now["prediction"] == pytest.approx(before.pop("prediction"), abs=tolerance)
            assert now.items() >= before.items()
