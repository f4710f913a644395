"""Toy retrieval data that a tiny BERT can learn, and that BM25 cannot solve.

A document is about one thing in one place. A query names the place as its document does, but the
thing by a synonym that no document has. So BM25 finds the place, and has to guess the thing.
"""

import json
import random
from itertools import product
from typing import NamedTuple

from workshop import write_csv, write_recipe

THINGS = {
    **{"dog": "puppy", "cat": "kitten", "horse": "pony", "sheep": "lamb", "boat": "ship"},
    **{"car": "taxi", "lamp": "light", "sofa": "couch", "coat": "jacket", "stone": "rock"},
}
"""Each thing as documents call it, and as queries do."""
PLACES = ["garden", "kitchen", "harbour", "forest", "market", "school"]
QUERY_FILLERS = [
    *("where", "find", "show", "please", "need", "want", "seeking", "locate", "tell", "about"),
    *("which", "today", "quickly", "maybe", "again", "anyone", "help", "looking", "nearby"),
    *("cheap", "urgent", "kindly", "whether", "somebody"),
]
DOCUMENT_FILLERS = [
    *("stands", "beside", "old", "new", "red", "green", "small", "large", "quiet", "busy"),
    *("behind", "inside", "lovely", "plain"),
]
WORDS = [*THINGS, *THINGS.values(), *PLACES, *QUERY_FILLERS, *DOCUMENT_FILLERS]


class Pair(NamedTuple):
    query: str
    positive: str
    negative: str
    """Another thing in the same place."""


def _shuffled(draw, words):
    return " ".join(draw.sample(words, len(words)))


def _documents():
    draw = random.Random(0)
    return {
        topic: _shuffled(draw, [*topic, *draw.sample(DOCUMENT_FILLERS, draw.randint(2, 6))])
        for topic in product(THINGS, PLACES)
    }


DOCUMENTS = _documents()
"""The 60 documents, by thing and place."""


def _grams(text):
    return {text[start : start + 5] for start in range(len(text) - 4)}


def search_pairs(count, seed=0):
    """Pairs whose queries are distinct, and no near twins of each other."""
    draw, pairs, earlier = random.Random(seed), [], []
    while len(pairs) < count:
        thing, place = draw.choice(list(DOCUMENTS))
        fillers = draw.sample(QUERY_FILLERS, draw.randint(2, 4))
        query = _shuffled(draw, [THINGS[thing], place, *fillers])
        grams = _grams(query)
        if all(len(grams & other) < 0.6 * len(grams | other) for other in earlier):
            earlier.append(grams)
            other = draw.choice([each for each in THINGS if each != thing])
            pairs.append(Pair(query, DOCUMENTS[thing, place], DOCUMENTS[other, place]))
    return pairs


def write_pairs(path, count=500, negatives=False):
    columns = Pair._fields if negatives else Pair._fields[:2]
    return write_csv(path, [pair[: len(columns)] for pair in search_pairs(count)], columns)


def write_jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
    return path


def write_beir(folder, train=400, dev=40, test=60):
    """A BEIR folder with that many queries in each split. A split with none gets no file."""
    (folder / "qrels").mkdir(parents=True)
    ids = {text: f"d{number}" for number, text in enumerate(DOCUMENTS.values())}
    write_jsonl(folder / "corpus.jsonl", [{"_id": ids[t], "title": "", "text": t} for t in ids])
    pairs = search_pairs(train + dev + test)
    queries = [{"_id": f"q{number}", "text": pair.query} for number, pair in enumerate(pairs)]
    write_jsonl(folder / "queries.jsonl", queries)
    lines = [f"q{number}\t{ids[pair.positive]}\t1\n" for number, pair in enumerate(pairs)]
    for name, size in {"train": train, "dev": dev, "test": test}.items():
        own, lines = lines[:size], lines[size:]
        if own:
            text = "".join(["query-id\tcorpus-id\tscore\n", *own])
            (folder / "qrels" / f"{name}.tsv").write_text(text)
    return folder


def search_recipe(folder, base=None, task="embedding", **settings):
    """A recipe for 500 pairs in pairs.csv, of which it holds some out."""
    write_pairs(folder / "pairs.csv")
    defaults = {"task": task, "data": {"things": {"train": "pairs.csv"}}}
    if base:
        defaults |= {"model": {"base": base}, "train": {"steps": 120, "learning_rate": 0.005}}
    return write_recipe(folder, **defaults | settings)


def save_search_bert(folder):
    """An untrained BERT whose vocabulary has every word of the toy data."""
    from transformers import BertConfig, BertModel, BertTokenizer, set_seed

    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    set_seed(0)
    shape = {"hidden_size": 32, "intermediate_size": 64, "max_position_embeddings": 32}
    shape["initializer_range"] = 0.1  # The default suits wide models; this one would barely learn.
    config = BertConfig(vocab_size=len(tokens), num_hidden_layers=1, num_attention_heads=2, **shape)
    BertModel(config).save_pretrained(folder)
    BertTokenizer(vocab={token: n for n, token in enumerate(tokens)}).save_pretrained(folder)
    return folder
