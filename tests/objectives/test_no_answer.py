"""The threshold for "no answer", and the fitted span head."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from objectives.toys import questions, recipe_for, table, trained

from corpusmill import load_model
from corpusmill.inference.export_config import CALIBRATION_FILE
from corpusmill.objectives.question_answering import QuestionAnswering
from corpusmill.objectives.question_answering.no_answer import MARGIN, choose_margin

pytestmark = pytest.mark.usefixtures("in_process")


def sample(count, seed):
    """Margins and gains, where answering pays above a margin of 6."""
    random = np.random.default_rng(seed)
    gains = random.choice([-1, 1], count)
    return random.normal(6 + 1.5 * gains, 3), gains


def test_the_threshold_leaves_zero_only_on_evidence():
    assert choose_margin(*sample(5000, 0)) == pytest.approx(6, abs=0.4)
    ours, exact = [], []
    for seed in range(100):
        margins, gains = sample(60, seed)
        margins -= 6
        ours.append(choose_margin(margins, gains))
        exact.append(max(margins, key=lambda cut: gains[margins >= cut].sum()))
    assert np.abs(ours).mean() < np.abs(exact).mean() / 2


def test_no_threshold_is_chosen_without_evidence_for_both_sides():
    margins, gains = sample(200, 0)
    assert choose_margin(margins[:15], gains[:15]) is None
    assert choose_margin(margins, np.abs(gains)) is None
    assert choose_margin(np.full(200, np.nan), gains) is None


def test_a_threshold_makes_a_model_abstain_that_never_learnt_to(tmp_path, tiny_bert):
    base = trained(recipe_for(tmp_path, "question-answering", questions(), tiny_bert, 60)).export
    foreign = tmp_path / "foreign"
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(base)
    for ours in ("answer_may_be_empty", "min_no_answer_score"):
        delattr(model.config, ours)
    model.save_pretrained(foreign)
    transformers.AutoTokenizer.from_pretrained(base).save_pretrained(foreign)
    settings = {"train": False, "holdout": {"valid": 0.3, "test": 0.3}}
    rows = questions(400, 0.5)
    run = trained(recipe_for(tmp_path, "question-answering", rows, foreign, 0, **settings))
    assert run.metrics["f1"] > 0.9
    inputs = [result.input for result in run.results]
    answers = [answer["prediction"] for answer in run.predictor.predict(inputs)]
    assert answers == [result.prediction for result in run.results]

    # Without the file, as in an older export, it answers by its own logits.
    older = shutil.copytree(run.export, tmp_path / "older")
    assert json.loads((older / CALIBRATION_FILE).read_text())[MARGIN] > 0
    (older / CALIBRATION_FILE).unlink()
    silent = sum(not answer["prediction"] for answer in load_model(older).predict(inputs))
    assert silent < answers.count("") / 2


@pytest.mark.parametrize("new_head", [True, False])
def test_only_a_new_head_is_fitted_and_it_finds_answers_before_training(tiny_bert, new_head):
    task = QuestionAnswering({"stride": None, "new_head": new_head})
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_bert)
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(tiny_bert)
    rows = [
        row | {"answers": [{"text": row["answers"], "start": row["context"].index(row["answers"])}]}
        for row in questions()
    ]
    examples = task.encode(table(*rows), tokenizer, None, 32)

    @torch.no_grad()
    def loss():
        return float(task.loss(model.eval(), task.collate(examples[400:], tokenizer), 0))

    before = loss()
    task.init_head(model, tokenizer, lambda: examples[:400])
    assert loss() < before / 2 if new_head else loss() == before
