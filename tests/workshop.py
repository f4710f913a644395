"""Small real corpora, models and recipes for the tests. Nothing here needs a network."""

import csv
import json
import os
import random
import string
import subprocess
import sys
import time

import pytest

from corpusmill import load_recipe
from corpusmill.steps.resolve import resolve_job

TOPICS = {
    "animal": ["dog", "cat", "horse", "sheep"],
    "fruit": ["apple", "pear", "plum", "cherry"],
    "tool": ["hammer", "saw", "drill", "spade"],
}
FILLERS = ["the", "a", "my", "big", "small", "old", "new", "red", "here", "there", "was", "is"]
GERMAN = {"dog": "hund", "cat": "katze", "red": "rot", "old": "alt", "big": "groß", "here": "hier"}


def labelled_rows(count, seed=0):
    """Distinct texts whose label follows from one word."""
    draw, rows = random.Random(seed), {}
    while len(rows) < count:
        label = draw.choice(list(TOPICS))
        words = [*draw.sample(FILLERS, draw.randint(2, 5)), draw.choice(TOPICS[label])]
        draw.shuffle(words)
        rows[" ".join(words)] = label
    return list(rows.items())


def translated_rows(count, seed=0):
    draw, rows = random.Random(seed), {}
    while len(rows) < count:
        words = draw.sample(list(GERMAN), draw.randint(1, 4))
        rows[" ".join(words)] = " ".join(GERMAN[word] for word in words)
    return list(rows.items())


def write_csv(path, rows, header=("text", "label")):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def write_recipe(folder, **settings):
    path = folder / "recipe.yaml"
    path.write_text(json.dumps({"name": "trial", **settings}, indent=1, default=str))
    return path


def classifier_recipe(folder, base=None, **settings):
    write_csv(folder / "rows.csv", labelled_rows(600))
    defaults = {"task": "text-classification", "data": {"things": {"train": "rows.csv"}}}
    if base:
        defaults |= {"model": {"base": base}, "train": {"steps": 120, "learning_rate": 0.005}}
    return write_recipe(folder, **defaults | settings)


def job_of(recipe_file, *overrides):
    return resolve_job(load_recipe(recipe_file, overrides))


def corpusmill(*arguments, stdin=None, python_flags=()):
    """The real command, in a process of its own."""
    command = [sys.executable, "-P", *python_flags, "-m", "corpusmill.cli", *map(str, arguments)]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=600)


def require(present, lack):
    """Skips a test on a machine that lacks something, except where `.ci/run` has installed all."""
    if not present:
        (pytest.fail if os.environ.get("SERVERS_ARE_INSTALLED") else pytest.skip)(lack)


def wait_for(condition, what, seconds=420):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.5)
    return value


def save_tiny_bert(folder):
    from transformers import BertConfig, BertModel, BertTokenizer, set_seed

    words = [*FILLERS, *(word for topic in TOPICS.values() for word in topic)]
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    set_seed(0)
    shape = {"hidden_size": 32, "intermediate_size": 64, "max_position_embeddings": 32}
    shape["initializer_range"] = 0.1  # The default suits wide models; this one would barely learn.
    config = BertConfig(vocab_size=len(tokens), num_hidden_layers=1, num_attention_heads=2, **shape)
    BertModel(config).save_pretrained(folder)
    BertTokenizer(vocab={token: n for n, token in enumerate(tokens)}).save_pretrained(folder)
    return folder


def save_tiny_t5(folder):
    """Its tokenizer lacks the ß that the German rows need."""
    from transformers import T5Config, T5ForConditionalGeneration, T5Tokenizer, set_seed

    words = [f"▁{word}" for pair in GERMAN.items() for word in pair if word.isascii()]
    pieces = [(special, 0.0) for special in ("<pad>", "</s>", "<unk>")]
    pieces += [(piece, -5.0) for piece in ("▁", "▁gro", *words, *string.ascii_lowercase)]
    set_seed(0)
    shape = {"d_model": 48, "d_kv": 12, "d_ff": 96, "num_layers": 2, "num_heads": 4}
    config = T5Config(vocab_size=len(pieces), decoder_start_token_id=0, dropout_rate=0.0, **shape)
    T5ForConditionalGeneration(config).save_pretrained(folder)
    T5Tokenizer(vocab=pieces, extra_ids=0).save_pretrained(folder)
    return folder
