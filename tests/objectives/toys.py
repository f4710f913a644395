"""Tiny models, and for each task a corpus that they learn in seconds."""

import json
import random
import string
from types import SimpleNamespace

import pyarrow as pa
import pytest
import transformers
from workshop import FILLERS, TOPICS, job_of, write_recipe

from corpusmill import load_model
from corpusmill.evaluation.results import read_results
from corpusmill.steps.order import run_until
from corpusmill.steps.reports import evaluation_page

BERT_TINY = "google/bert_uncased_L-2_H-128_A-2"
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NOUNS = {word: topic for topic, words in TOPICS.items() for word in words}
PARTNERS = dict(zip(NOUNS, FILLERS, strict=True))
# The corpus of txtai's own tests.
DOGS_AND_CATS = [{"text": text} for text in ("Dogs", "dog", "Cats", "cat")] * 100


def from_hub(name):
    """Skips the test where the model cannot be had."""
    try:
        transformers.AutoConfig.from_pretrained(name)
    except OSError:
        pytest.skip(f"{name} cannot be downloaded")
    return name


def letter_tokenizer():
    """BERT's, with a token for each letter, so that most words take several."""
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase]
    tokens += [f"##{letter}" for letter in string.ascii_lowercase]
    return transformers.BertTokenizer(vocab={token: n for n, token in enumerate(tokens)})


def save_tiny_gpt2(folder, positions=48):
    """As in GPT-2 itself, the end token is the only special one, and there is no chat template."""
    words = [*FILLERS, *NOUNS, *TOPICS, "User", "Assistant"]
    text = [" ".join(words), "\n".join(words)]
    tokenizer = transformers.GPT2Tokenizer().train_new_from_iterator(
        text * 2, 400, show_progress=False
    )
    tokenizer.save_pretrained(folder)
    shape = {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": positions}
    shape |= dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)
    shape |= dict.fromkeys(("bos_token_id", "eos_token_id"), tokenizer.eos_token_id)
    transformers.set_seed(0)
    config = transformers.GPT2Config(vocab_size=len(tokenizer), initializer_range=0.1, **shape)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    return folder


def _distinct(count, make, seed):
    draw, rows = random.Random(seed), {}
    while len(rows) < count:
        row = make(draw)
        rows[json.dumps(row)] = row
    return list(rows.values())


def _sentence(draw):
    words = [*draw.sample(FILLERS, draw.randint(2, 5)), noun := draw.choice(list(NOUNS))]
    draw.shuffle(words)
    return words, noun


def paired_texts(count=600):
    """Each noun is followed by a word of its own."""

    def make(draw):
        return {"text": " ".join(f"{n} {PARTNERS[n]}" for n in draw.sample(list(NOUNS), 3))}

    return _distinct(count, make, 0)


def tagged_rows(count=500):
    """A noun is an entity of its topic, together with any "big" before it."""

    def make(draw):
        words, noun = _sentence(draw)
        words = [word for word in words if word != "big"]
        at, entity = words.index(noun), [f"B-{NOUNS[noun]}"]
        if NOUNS[noun] == "tool":
            words.insert(at, "big")
            entity.append("I-tool")
        return {
            "tokens": words,
            "tags": ["O"] * at + entity + ["O"] * (len(words) - at - len(entity)),
        }

    return _distinct(count, make, 0)


def questions(count=500, unanswerable=0.0):
    """The answer is the context's noun."""

    def make(draw):
        words, noun = _sentence(draw)
        if draw.random() < unanswerable:
            words, noun = [word for word in words if word != noun], ""
        return {"question": "is there a", "context": " ".join(words), "answers": noun}

    return _distinct(count, make, 0)


def instructions(count=500, noun_first=False):
    """The answer is the noun's topic. A noun in a fixed place is easier to find."""

    def make(draw):
        words = [*draw.sample(FILLERS, draw.randint(1, 3)), noun := draw.choice(list(NOUNS))]
        words = words[::-1] if noun_first else words
        return {"source": " ".join(words), "target": f"a {NOUNS[noun]}"}

    return _distinct(count, make, 0)


def recipe_for(folder, task, rows, base, steps, rate=0.005, **settings):
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    defaults = {
        "name": task,
        "task": task,
        "data": {"rows": {"train": "rows.jsonl"}},
        "holdout": {"test": 0.1},
        "model": {"base": base},
        "train": {"steps": steps, "learning_rate": rate, "batch_size": 16},
    }
    return write_recipe(folder, **defaults | settings)


def trained(recipe, *overrides):
    job = job_of(recipe, *overrides)
    artifacts = run_until(job, "evaluate")
    export, curve = artifacts["finetune"].folder / "model", artifacts["finetune"]
    points = (point["values"] for point in curve.read_json("training.json")["curve"])
    predictor = load_model(export)
    return SimpleNamespace(
        export=export,
        predictor=predictor,
        answer=lambda given: predictor.predict([given])[0]["prediction"],
        metrics=artifacts["evaluate"].read_json("metrics.json")["metrics"],
        results=read_results(artifacts["evaluate"].folder),
        page=lambda: evaluation_page(job, artifacts),
        losses=[values["train_loss"] for values in points if "train_loss" in values],
    )


def falls(losses, to=0.8):
    """Whether the last fifth of the losses is below the share `to` of the first fifth."""
    fifth = len(losses) // 5
    return sum(losses[-fifth:]) < to * sum(losses[:fifth])


def table(*rows):
    return pa.Table.from_pylist(list(rows))
