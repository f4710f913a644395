"""Every task, and every way to set up a model, starts from the champion's weights."""

import json

import pytest
import torch
from in_process import train_here
from objectives import toys
from trained_models import summary, weights
from workshop import job_of, labelled_rows

from corpusmill.recipe.champion import Champion
from corpusmill.steps import finetune
from corpusmill.steps.order import run_until

LABELLED = [{"text": text, "label": label} for text, label in labelled_rows(60)]
NEW_BERT = {"model_type": "bert", "hidden_size": 16, "num_hidden_layers": 1}
NEW_BERT |= {"num_attention_heads": 2, "intermediate_size": 16}
FROM_CONFIG = {"model": {"config": NEW_BERT}, "tokenizer": {"mode": "replace", "size": 60}}
XLM_R = {**FROM_CONFIG, "model": {"config": {**NEW_BERT, "model_type": "xlm-roberta"}}}
CASES = {
    "tagging": ("token-classification", toys.tagged_rows(60), {}),
    "questions": ("question-answering", toys.questions(60), {}),
    "detection": ("token-detection", toys.paired_texts(60), {}),
    "a new model": ("masked-lm", toys.paired_texts(60), FROM_CONFIG),
    "lora": ("causal-lm", toys.instructions(60), {"model": {"lora": True}}),
    "lora with a head": ("text-classification", LABELLED, {"model": {"lora": True}}),
    # XLM-R's head has two layers, and comes before its body.
    "a head of two layers": ("text-classification", LABELLED, XLM_R),
    "several labels": ("text-classification", LABELLED, {"labels": {"kind": "multi"}}),
}


@pytest.mark.parametrize("case", CASES)
def test_it_starts_from_the_champion(case, tmp_path, tiny_bert, monkeypatch):
    monkeypatch.setattr(finetune, "train_in_child", train_here)
    task, rows, settings = CASES[case]
    base = toys.save_tiny_gpt2(tmp_path / "gpt2") if task == "causal-lm" else tiny_bert
    model = settings.get("model", {})
    settings = {**settings, "model": model if "config" in model else {**model, "base": base}}

    def job(rows, rate, steps=2):
        return job_of(toys.recipe_for(tmp_path, task, rows, base, steps, rate, **settings))

    # Its last rows bring a new class, which sorts before the known ones.
    rows = sorted(rows, key=lambda row: "animal" in json.dumps(row))
    old = [row for row in rows[:50] if "animal" not in json.dumps(row)]
    first = run_until(job(old, 0.01), "finetune")["finetune"]
    # A warm start is shorter than a cold one only with few new rows, and beyond 30 steps.
    second = job([*old, *rows[-5:]], 1e-12, 60) if case == "tagging" else job(rows, 1e-12)
    train = second.recipe.train.model_copy(update={"warm_start": "champion"})
    champion = Champion(version=7, digest=first.digest("model"), stored=first.name)
    recipe = second.recipe.model_copy(update={"train": train})
    second = second.model_copy(update={"recipe": recipe, "champion": champion})
    export = run_until(second, "finetune")["finetune"].folder / "model"
    assert summary(export)["warm_start_version"] == 7
    if case == "tagging":  # Its new tags start unfitted, so they need the whole rate.
        assert summary(export)["steps"] < 60 and summary(export)["learning_rate"] == 1e-12
    assert not (export / "adapter").exists()
    before, after = weights(first.folder / "model"), weights(export)
    if task.endswith("classification"):
        then, now = (
            json.loads((folder / "config.json").read_text())["label2id"]
            for folder in (first.folder / "model", export)
        )
        assert len(now) == len(then) + 1
        layer = "classifier" if "classifier.bias" in after else "classifier.out_proj"
        for name in (f"{layer}.weight", f"{layer}.bias"):
            after[name] = after[name][[now[label] for label in sorted(then, key=then.get)]]
    torch.testing.assert_close(after, before)
