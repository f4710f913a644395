"""For each task, a recipe with transforms whose tiny model learns in a second or two."""

import random
import uuid
from itertools import product
from typing import NamedTuple

from objectives import toys
from workshop import FILLERS, job_of, labelled_rows, translated_rows

from corpusmill.steps.export import export_records
from corpusmill.steps.order import run_until
from corpusmill.steps.register import register
from corpusmill.tracking.publisher import Publisher

BERT = {"model_type": "bert", "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1}
BERT |= {"num_attention_heads": 2, "max_position_embeddings": 32, "initializer_range": 0.1}
BERT |= {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
T5 = {"model_type": "t5", "d_model": 48, "d_kv": 12, "d_ff": 96, "num_heads": 4}
T5 |= {"num_layers": 2, "num_decoder_layers": 3, "dropout_rate": 0.0}
GPT2 = {"model_type": "gpt2", "n_embd": 32, "n_layer": 1, "n_head": 2, "n_positions": 48}
GPT2 |= {"initializer_range": 0.1, "resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}


def classified_rows():
    """Every fifth text lacks the word that tells its class, so that the model has to abstain."""
    rows = [{"text": text, "label": label} for text, label in labelled_rows(600)]
    for position in range(0, len(rows), 5):
        rows[position]["text"] = " ".join(random.Random(position).sample(FILLERS, 4))
    return rows


def repeated_words():
    """A noun three times, and then a filler several times, so a hidden word is never in doubt."""
    choices = product(toys.NOUNS, FILLERS, range(3, 7))
    return [{"text": " ".join([noun] * 3 + [filler] * count)} for noun, filler, count in choices]


def in_capitals(row):
    """The tokenizers learn only small letters, so an answer is wrong without the transforms."""
    shouted = {role: row[role].upper() for role in ("text", "source") if role in row}
    if "tokens" in row:
        shouted["tokens"] = [word.upper() for word in row["tokens"]]
    return row | shouted


class Task(NamedTuple):
    rows: list[dict]
    config: dict
    steps: int
    format: str | None
    learnt: tuple[str, float, float]
    """A metric, and a range for it that no untrained model reaches."""
    settings: dict | None = None
    train: dict | None = None


TASKS = {
    "text-classification": Task(
        classified_rows(),
        BERT,
        120,
        "onnx",
        ("selective_accuracy", 0.9, 1),
        {"evaluate": {"abstain": {"precision": 0.95}}, "holdout": {"valid": 0.3, "test": 0.1}},
    ),
    "token-classification": Task(toys.tagged_rows(), BERT, 80, "onnx", ("f1", 0.95, 1)),
    # It allows no transform that changes the text.
    "question-answering": Task(
        toys.questions(500, 0.2), BERT, 100, "onnx", ("f1", 0.95, 1), {"transforms": []}
    ),
    # Without smoothing its loss is so near 0 that rounding could exceed `export.max_loss`.
    "masked-lm": Task(
        repeated_words(),
        BERT,
        300,
        "onnx",
        ("perplexity", 1, 2),
        train={"merge": "none", "label_smoothing": 0.2},
    ),
    "token-detection": Task(toys.paired_texts(), BERT, 200, "onnx", ("f1", 0.4, 1)),
    "seq2seq": Task(
        [{"source": source, "target": target} for source, target in translated_rows(500)],
        T5,
        400,
        "ctranslate2",
        ("chrf", 90, 100),
        {"transforms": ["lowercase", {"prefix": {"src_prefix": "<de>", "tgt_prefix": "<out>"}}]},
        train={"learning_rate": 0.003},
    ),
    "causal-lm": Task(
        toys.instructions(noun_first=True),
        GPT2,
        150,
        None,
        ("exact_match", 0.9, 1),
        {"evaluate": {"answer_pattern": r"a (\w+)"}},
    ),
}


def write_recipe(folder, name):
    task = TASKS[name]
    train = {"steps": task.steps, "learning_rate": 0.005, "batch_size": 16}
    settings = {
        "model": {"config": task.config},
        "tokenizer": {"mode": "replace", "type": "word"},
        "transforms": ["lowercase"],
        "train": train | (task.train or {}),
        **(task.settings or {}),
    }
    return toys.recipe_for(folder, name, map(in_capitals, task.rows), None, task.steps, **settings)


def run(recipe, *overrides):
    """Every step of a run. Returns the artifacts, and what `run --json` has in `exports`."""
    job = job_of(recipe, *overrides)
    artifacts = run_until(job, "export")
    publisher = Publisher(job, str(uuid.uuid4()), "a run", artifacts)
    assert register(job, artifacts, publisher.run_id).version == 1
    publisher.set_status("FINISHED")
    return artifacts, export_records(job, artifacts)
