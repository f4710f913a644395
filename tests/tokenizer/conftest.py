import gzip
from collections import Counter
from functools import cache

import pytest
from transformers import AutoTokenizer

from corpusmill.objectives import OBJECTIVES
from corpusmill.steps.resolve import pin_model
from corpusmill.store import Store
from corpusmill.tokenizer.building import Builder, ModelNeeds
from corpusmill.tokenizer.settings import TokenizerSettings

BASES = {
    "t5": "google-t5/t5-small",
    "bert": "google/bert_uncased_L-2_H-128_A-2",
    "gpt2": "distilbert/distilgpt2",
}


@pytest.fixture(scope="session")
def base_folder():
    @cache
    def find(family):
        try:
            return pin_model(BASES[family], Store.from_environment()).folder()
        except ConnectionError:
            pytest.skip(f"{BASES[family]} cannot be downloaded")

    return find


@pytest.fixture(scope="session")
def corpora(shared_data):
    rows = (shared_data / "tatoeba-eng-ben" / "ben.txt").read_text("utf-8").splitlines()
    found = {"bn": [row.split("\t")[1] for row in rows]}
    for language in ("en", "de", "fr", "cs"):
        with gzip.open(shared_data / "multi30k" / f"train.{language}.gz", "rt") as file:
            found[language] = [line.rstrip("\n") for line in file]
    return found


@pytest.fixture(scope="session")
def count():
    return lambda texts: dict(Counter(" ".join(texts).split()).most_common())


@pytest.fixture
def build(tmp_path_factory, count):
    """The folder of the model's tokenizer, and what plain AutoTokenizer loads from it."""

    def build(texts, *, task="seq2seq", base=None, config=None, pairs=(), specials=(), **settings):
        folder = tmp_path_factory.mktemp("built")
        languages = {f"corpus{n}": pair for n, pair in enumerate(pairs or [None])}
        kind = OBJECTIVES.find(task).architecture
        needs = ModelNeeds.load(architecture=kind, base=base, config=config, languages=languages)
        builder = Builder(TokenizerSettings(**settings), count(texts), specials, needs)
        builder.train(folder / "trained", list(count(texts)))
        builder.fit_to_model(folder / "tokenizer")
        return folder / "tokenizer", AutoTokenizer.from_pretrained(folder / "tokenizer")

    return build
