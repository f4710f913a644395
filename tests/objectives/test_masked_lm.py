import math

import numpy as np
import pytest
import torch
import transformers
from objectives.toys import (
    BERT_TINY,
    DOGS_AND_CATS,
    falls,
    from_hub,
    letter_tokenizer,
    paired_texts,
    recipe_for,
    table,
    trained,
)

from corpusmill import InputError
from corpusmill.models.runtimes.torch_runtime import TorchRuntime
from corpusmill.models.types import ModelBundle
from corpusmill.objectives.common.masking import hidden_words
from corpusmill.objectives.common.scoring import Case
from corpusmill.objectives.masked_lm import MaskedLM

pytestmark = pytest.mark.usefixtures("in_process")


def objective(merge="concat"):
    return MaskedLM({"merge": merge, "block": 1024})


def model_for(tokenizer):
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    shape |= {"intermediate_size": 16, "max_position_embeddings": 16}
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=len(tokenizer), **shape)
    return transformers.BertForMaskedLM(config).eval()


def test_the_loss_is_transformers_own():
    tokenizer, task = letter_tokenizer(), objective("none")
    model = model_for(tokenizer)
    examples = task.encode(table({"text": "some words"}, {"text": "few"}), tokenizer, None, 16)
    examples = task.corrupt(examples, tokenizer, np.random.default_rng(0))
    ours = task.loss(model, task.collate(examples, tokenizer), 0) / sum(
        map(task.loss_terms, examples)
    )
    padded = transformers.DataCollatorForTokenClassification(tokenizer)(
        [{name: values.tolist() for name, values in example.items()} for example in examples]
    )
    torch.testing.assert_close(ours, model(**padded).loss)


def test_each_part_of_a_long_row_is_framed():
    tokenizer = letter_tokenizer()
    examples = objective("none").encode(table({"text": "a b c d e f"}), tokenizer, None, 6)
    texts = [tokenizer.decode(example["input_ids"]) for example in examples]
    assert texts == ["[CLS] a b c d [SEP]", "[CLS] e f [SEP]"]


@torch.no_grad()
def test_two_tokenizers_are_scored_on_the_same_words_of_a_long_row(tiny_bert):
    text = " ".join(row["text"] for row in paired_texts(20))
    words, rows, scores = hidden_words(text).words, table({"text": "a dog"}, {"text": text}), []
    for tokenizer in (letter_tokenizer(), transformers.AutoTokenizer.from_pretrained(tiny_bert)):
        model = model_for(tokenizer)
        [alone] = objective().evaluate(
            ModelBundle(TorchRuntime(model), tokenizer, None, 16), rows.slice(1)
        )
        _, together = objective().evaluate(
            ModelBundle(TorchRuntime(model), tokenizer, None, 16), rows
        )
        assert together["loss"] == pytest.approx(alone["loss"], rel=1e-5)
        scores.append((alone["tokens"], alone["bytes"], len(alone["prediction"])))
    letters = len("".join(words))
    assert scores == [(letters, letters, 18), (18, letters, 18)]


@torch.no_grad()
def test_an_unknown_word_is_no_bargain():
    tokenizer = letter_tokenizer()
    [answer] = objective().evaluate(
        ModelBundle(TorchRuntime(model_for(tokenizer)), tokenizer, None, 16), table({"text": "ভাল"})
    )
    cases, everything = [Case([], ["ভাল"], answer)], np.array([0])
    assert answer["tokens"] == 1
    assert objective().scorer("bits_per_byte", cases)(everything) > 8
    assert objective().scorer("perplexity", cases)(everything) == pytest.approx(
        math.exp(answer["loss"])
    )


def test_an_unfit_tokenizer_is_refused():
    tokenizer = letter_tokenizer()
    tokenizer.mask_token = None
    with pytest.raises(InputError, match="no mask token"):
        objective().assemble({"": None}, tokenizer)
    with pytest.raises(InputError, match="ByT5Tokenizer, cannot tell which characters"):
        objective().assemble({"": None}, transformers.ByT5Tokenizer())


def test_a_pretrained_bert_learns_dogs_and_cats(tmp_path):
    base = from_hub(BERT_TINY)
    recipe = recipe_for(tmp_path, "masked-lm", DOGS_AND_CATS, base, 20, 0.001, holdout=False)
    run = trained(recipe, "model.max_length=16")
    assert falls(run.losses)
    assert run.answer("[MASK]") in ("dog", "dogs", "cat", "cats")


def test_it_learns_under_lora_and_fills_every_gap_of_a_long_text(tmp_path, tiny_bert):
    recipe = recipe_for(
        tmp_path, "masked-lm", paired_texts(), tiny_bert, 100, transforms=["lowercase"]
    )
    run = trained(
        recipe, "model.lora=true", "train.merge=pack", "train.gradient_checkpointing=true"
    )
    assert falls(run.losses, to=0.99)
    assert ">predicted: " in run.page()
    [answer] = run.predictor.predict(["dog <mask> cat a " * 30 + "saw [MASK]"])
    assert len(answer["candidates"]) == 31
    assert len(answer["prediction"].split()) == 122 and "mask" not in answer["prediction"].lower()
