"""What a task other than classification fits on the validation rows."""

import pytest
from objectives.toys import paired_texts, recipe_for
from workshop import job_of

from corpusmill.inference.export_config import ExportConfig
from corpusmill.objectives.common.base import CALIBRATION
from corpusmill.objectives.masked_lm import MaskedLM
from corpusmill.steps import finetune
from corpusmill.steps.order import run_until

pytestmark = pytest.mark.usefixtures("in_process")


def test_it_sees_only_inputs_of_valid_alone_and_a_new_version_retrains_nothing(
    tmp_path, tiny_bert, monkeypatch
):
    texts = [row["text"] for row in paired_texts(100)]
    for split, lines in (("valid", texts[60:80] * 2), ("test", texts[75:])):
        (tmp_path / f"{split}.txt").write_text("\n".join(lines))
    data = {"rows": {"train": "rows.jsonl", "valid": "valid.txt", "test": "test.txt"}}
    rows = [{"text": text} for text in texts[:60]]
    recipe = recipe_for(tmp_path, "masked-lm", rows, tiny_bert, 1, data=data, holdout=False)

    def exported():
        model = run_until(job_of(recipe), "finetune")["finetune"].folder / "model"
        return ExportConfig.read(model).objective().task_config.get(CALIBRATION)

    assert exported() is None
    monkeypatch.setattr(finetune, "train_in_child", None)
    monkeypatch.setattr(MaskedLM, "calibration_version", 1)
    monkeypatch.setattr(
        MaskedLM, "calibration_outputs", lambda *given: given[2]["text"].to_pylist()
    )
    monkeypatch.setattr(
        MaskedLM, "fit_calibration", lambda _, cases: {"seen": sorted(c.prediction for c in cases)}
    )
    assert exported() == {"format": 1, "inputs": 15, "seen": sorted(texts[60:75])}
