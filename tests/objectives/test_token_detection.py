from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from objectives.toys import DOGS_AND_CATS, falls, paired_texts, recipe_for, table, trained

from corpusmill.objectives.common.base import IGNORED
from corpusmill.objectives.token_detection import TokenDetection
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
    samples = (shares < torch.tensor(example["draws"])[:, None]).sum(-1)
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
    recipe = recipe_for(tmp_path, TASK, rows, tiny_bert, 40, tokenizer={"mode": "extend"})
    run = trained(recipe, "model.lora=true", "train.gradient_checkpointing=true")
    assert falls(run.losses)
    [answer] = run.predictor.predict(["hund the cat a " * 20])
    assert len(answer["words"]) == len(answer["scores"]) == 80
    assert "missed swap" in run.page()
