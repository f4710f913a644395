from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from objectives.toys import (
    BERT_TINY,
    DOGS_AND_CATS,
    falls,
    from_hub,
    paired_texts,
    recipe_for,
    table,
    trained,
)

from corpusmill.objectives.common.base import IGNORED
from corpusmill.objectives.common.scoring import measured
from corpusmill.objectives.token_detection import TokenDetection
from corpusmill.objectives.token_detection.calibration import WordCalibration
from corpusmill.training.exporting import batches_to_check

pytestmark = pytest.mark.usefixtures("in_process")

TASK = "token-detection"


@pytest.fixture
def pair(tiny_electra):
    """The objective, its module, its tokenizer, and examples of two lengths."""
    task = TokenDetection({"merge": "none", "block": 1024})
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_electra)
    parts = {
        name: part.auto_class.from_pretrained(tiny_electra)
        for name, part in task.model_specs("electra").items()
    }
    rows = table({"text": "the big dog was here " * 5}, {"text": "my old saw"})
    examples = task.corrupt(
        task.encode(rows, tokenizer, None, 32), tokenizer, np.random.default_rng(0)
    )
    return task, task.assemble(parts, tokenizer).eval(), tokenizer, examples


def test_the_loss_is_the_generators_plus_fifty_times_the_discriminators(pair):
    task, model, tokenizer, (example, _) = pair
    masked, labels = (torch.tensor(example[name])[None] for name in ("input_ids", "labels"))
    guessed = model.generator(masked, labels=labels)
    shares = guessed.logits[labels != IGNORED].softmax(-1).cumsum(-1)
    draws = 2 * torch.tensor(example["draws"])
    from_row, original = draws >= 1, torch.where(labels == IGNORED, masked, labels)[0]
    assert from_row.any() and not from_row.all()
    samples = (shares < draws[:, None]).sum(-1)
    samples[from_row] = original[((draws[from_row] - 1) * len(original)).long()]
    filled = masked.masked_scatter(labels != IGNORED, samples)
    replaced = (labels != IGNORED) & (filled != labels)
    assert replaced.any()
    expected = guessed.loss + 50 * model.discriminator(filled, labels=replaced).loss
    loss = task.loss(model, task.collate([example], tokenizer), 0)
    torch.testing.assert_close(loss / task.loss_terms(example), expected)


def test_a_batch_is_the_sum_of_its_examples_and_trains_every_weight(pair):
    task, model, tokenizer, examples = pair
    loss = task.loss(model, task.collate(examples, tokenizer), 0)
    alone = sum(task.loss(model, task.collate([example], tokenizer), 0) for example in examples)
    torch.testing.assert_close(loss, alone)
    loss.backward()
    assert [name for name, weights in model.named_parameters() if weights.grad is None] == []


def test_the_export_checks_samples_do_not_depend_on_the_generators_logits(pair):
    task, model, tokenizer, (example, _) = pair
    encoder = SimpleNamespace(objective=task, sample=lambda *_: [example])
    batches = [
        task.collate(each, tokenizer) for each in ([example], *batches_to_check(encoder, []))
    ]
    before = [model(**batch)[1] for batch in batches]
    model.generator.get_output_embeddings().bias.data[7] += 10
    after = [model(**batch)[1] for batch in batches]
    assert list(map(torch.equal, before, after)) == [False, True]


def test_electra_learns_dogs_and_cats_and_exports_both_models(tmp_path, tiny_electra):
    rows = DOGS_AND_CATS
    recipe = recipe_for(
        tmp_path, TASK, rows, tiny_electra, 30, holdout=False, checks={"max_unknown": None}
    )
    run = trained(recipe)
    assert falls(run.losses)
    generator = transformers.AutoModelForMaskedLM.from_pretrained(run.export / "generator")
    discriminator = transformers.AutoModelForPreTraining.from_pretrained(
        run.export / "discriminator"
    )
    assert torch.equal(*(part.get_input_embeddings().weight for part in (generator, discriminator)))
    for part in ("generator", "discriminator"):
        assert transformers.AutoTokenizer.from_pretrained(run.export / part).tokenize("dog") == [
            "dog"
        ]


def test_a_bert_learns_under_lora_with_new_tokens(tmp_path, tiny_bert):
    rows = [{"text": row["text"].replace("dog", "hund")} for row in paired_texts()]
    recipe = recipe_for(tmp_path, TASK, rows, tiny_bert, 700, 0.01, tokenizer={"mode": "extend"})
    run = trained(
        recipe, "model.lora=true", "train.gradient_checkpointing=true", "train.merge=none"
    )
    assert falls(run.losses) and run.metrics["f1"] > 0.4
    [answer] = run.predictor.predict(["hund the cat a " * 20])
    assert len(answer["words"]) == len(answer["scores"]) == 80
    assert "missed swap" in run.page()


def test_calibration_undoes_a_shift_and_flags_below_one_half():
    random = np.random.default_rng(0)
    true = random.normal(-2, 1, 20_000)
    swapped = random.random(len(true)) < 1 / (1 + np.exp(-true))
    logits = 2 * true - 3
    calibration = WordCalibration.fit(logits, swapped)
    np.testing.assert_allclose(calibration.scaled(logits), true, atol=0.2)

    def f1(flags):
        return 2 * flags[swapped].sum() / (flags.sum() + swapped.sum())

    assert f1(calibration.flags(logits)) > max(f1(true > cut) for cut in range(-9, 2)) - 0.01
    assert not calibration.flags(np.array([np.nan])).any()
    assert WordCalibration.fit(logits[:50], swapped[:50]) is None


def test_a_few_steps_beat_the_trivial_answer(tmp_path):
    subjects = ["A man", "The woman", "A small child", "An old dog", "The teacher"]
    verbs = ["is walking to", "was looking at", "will wait near", "has just left", "runs past"]
    places = ["the house", "a river", "the big station", "his school", "her garden"]
    times = ["in the morning", "at night", "after lunch", "on a cold day"]
    rows = [{"text": " ".join(parts)} for parts in product(subjects, verbs, places, times)]
    recipe = recipe_for(tmp_path, TASK, rows, from_hub(BERT_TINY), 40, rate=7e-4)
    run = trained(recipe, "train.merge=none", "holdout.valid=0.1")
    cases = [result.case for result in run.results]
    swapped, words = (measured(cases, name).sum() for name in ("swapped", "words"))
    rate = swapped / words
    assert run.metrics["discriminator_loss"] < -rate * np.log(rate) - (1 - rate) * np.log1p(-rate)
    assert run.metrics["f1"] > 2 * rate / (1 + rate) + 0.05
