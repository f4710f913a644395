"""The corpora and models on which the training defaults are chosen."""

import csv
import random
import re
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import default_questions as questions
import fsspec
import small_corpora
from small_corpora import few_rows

MODELS = {
    "bert-tiny": "google/bert_uncased_L-2_H-128_A-2",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "distilbert": "distilbert/distilbert-base-uncased",
    "distilbert-squad": "distilbert/distilbert-base-cased-distilled-squad",
    "distilgpt2": "distilbert/distilgpt2",
    "smollm": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "t5-small": "google-t5/t5-small",
    "flan-t5-small": "google/flan-t5-small",
}
ENCODERS = ("bert-tiny", "minilm")


class Case(NamedTuple):
    task: str
    metric: str
    models: tuple[str, ...]
    recipe: Callable[[Path, Path, bool], dict[str, Any]]
    """Takes the data folder, a folder for files of its own, and whether to score the test set.

    Unless that is so, the recipe's `test` split is made of validation rows.
    """


def from_files(
    data: Path, _: Path, on_test: bool, *, folder: str, files: str, **options: Any
) -> dict[str, Any]:
    """`files` names train, valid and test, with a dash for one that the corpus lacks."""
    train, valid, test = (None if n == "-" else str(data / folder / n) for n in files.split())
    splits = {"train": train, "valid": valid, "test": test}
    if not on_test:
        splits = {"train": train, "test": valid}
    corpus = {name: file for name, file in splits.items() if file}
    holdout = {} if "test" in corpus else {"holdout": {"test": 0.2}}
    return {"data": {"rows": corpus | options}, **holdout}


def files(folder: str, names: str, **options: Any) -> Callable[..., dict[str, Any]]:
    return partial(from_files, folder=folder, files=names, **options)


def few_banking_rows(data: Path, folder: Path, on_test: bool) -> dict[str, Any]:
    """Ten rows of each class. The validation rows are twenty others of each."""
    by_class = defaultdict(list)
    with (data / "banking77/train.csv").open(encoding="utf-8", newline="") as file:
        for text, label in list(csv.reader(file))[1:]:
            by_class[label].append((text, label))
    shuffled = [random.Random(0).sample(rows, len(rows)) for rows in by_class.values()]
    splits = {}
    for split, part in (("train", slice(10)), ("test", slice(10, 30))):
        splits[split] = str(folder / f"few-{split}.csv")
        with Path(splits[split]).open("w", encoding="utf-8", newline="") as file:
            chosen = [row for rows in shuffled for row in rows[part]]
            csv.writer(file).writerows([("text", "category"), *chosen])
    if on_test:
        splits["test"] = str(data / "banking77/test.csv")
    return {"data": {"rows": {**splits, "columns": {"label": "category"}}}}


def long_documents(data: Path, folder: Path, on_test: bool, *, words: int) -> dict[str, Any]:
    """Questions of ten Banking77 classes, each in the second half of `words` words of Wikipedia."""

    def questions(name: str) -> list[list[str]]:
        with (data / "banking77" / name).open(encoding="utf-8", newline="") as file:
            return list(csv.reader(file))[1:]

    def prose(name: str) -> list[str]:
        text = (data / "wikitext2" / name).read_text(encoding="utf-8")
        return re.sub(r" (?=[^\w\s])", "", re.sub(r" (<unk>|=)|@", "", text)).split()

    rows = questions("train.csv")
    classes = random.Random(0).sample(sorted({label for _, label in rows}), 10)
    rows = [row for row in random.Random(0).sample(rows, len(rows)) if row[1] in classes]
    articles = prose("valid.txt")
    cut = len(articles) * 3 // 4
    parts = {"train": (rows[:600], articles[:cut]), "test": (rows[600:1000], articles[cut:])}
    if on_test:
        parts["test"] = [r for r in questions("test.csv") if r[1] in classes], prose("test.txt")
    splits, draw = {}, random.Random(0)
    for split, (chosen, filler) in parts.items():
        splits[split] = str(folder / f"documents-{words}-{split}.csv")
        with Path(splits[split]).open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["text", "label"])
            for question, label in chosen:
                start = draw.randrange(len(filler) - words)
                document = filler[start : start + words]
                document.insert(draw.randint(words // 2, words), question)
                writer.writerow([" ".join(document), label])
    return {"data": {"rows": splits}}


def emotions(data: Path, folder: Path, on_test: bool) -> dict[str, Any]:
    options = {"header": False, "columns": {"text": 0, "label": 1}}
    recipe = files("goemotions", "train.tsv dev.tsv test.tsv", **options)(data, folder, on_test)
    names = (data / "goemotions/labels.txt").read_text().split()
    return recipe | {"labels": {"kind": "multi", "names": names}}


def classification(metric: str, recipe: Callable[..., dict[str, Any]]) -> Case:
    return Case("text-classification", metric, ENCODERS, recipe)


def excerpts(file: str) -> Case:
    return Case("question-answering", "f1", ENCODERS, partial(questions.excerpts, file=file))


def first_lines(
    data: Path, folder: Path, _: bool, *, file: str, train: int, scored: int
) -> dict[str, Any]:
    """Lines of a text to train on, then to calibrate on, then to score. There is no test set."""
    with fsspec.open(data / file, "rt", encoding="utf-8", compression="infer") as text:
        lines = (line for line in text if line.strip())
        splits = {}
        for split, count in (("train", train), ("valid", scored // 2), ("test", scored)):
            splits[split] = str(folder / f"lines-{split}.txt")
            Path(splits[split]).write_text("".join(islice(lines, count)), encoding="utf-8")
    return {"data": {"rows": splits}, "model": {"max_length": 128}}


def detection(**lines: Any) -> Case:
    return Case("token-detection", "discriminator_loss", ENCODERS, partial(first_lines, **lines))


def masked_lm(rows: small_corpora.Reader, train: int) -> Case:
    recipe = few_rows(rows, train=train, scored=100, model={"max_length": 128})
    return Case("masked-lm", "loss", ("bert-tiny", "distilbert"), recipe)


def causal_lm(rows: small_corpora.Reader, train: int, **sections: Any) -> Case:
    recipe = few_rows(rows, train=train, scored=24, **sections)
    return Case("causal-lm", "loss", ("distilgpt2", "smollm"), recipe)


def seq2seq(rows: small_corpora.Reader, train: int) -> Case:
    recipe = few_rows(rows, train=train, scored=100)
    return Case("seq2seq", "chrf", ("t5-small", "flan-t5-small"), recipe)


STS_COLUMNS = {"text": "sentence1", "text_pair": "sentence2", "label": "score"}
CASES = {
    "banking77": classification(
        "accuracy", files("banking77", "train.csv - test.csv", columns={"label": "category"})
    ),
    "banking77-few": classification("accuracy", few_banking_rows),
    "documents": classification("accuracy", partial(long_documents, words=1000)),
    "documents-alone": classification("accuracy", partial(long_documents, words=0)),
    "clinc150": classification(
        "accuracy", files("clinc150", "train.jsonl.gz val.jsonl.gz test.jsonl.gz")
    ),
    "goemotions": classification("f1", emotions),
    "stsb": classification("spearman", files("stsb", "train.tsv - dev.tsv", columns=STS_COLUMNS)),
    "squad2": Case("question-answering", "f1", ("distilbert-squad",), questions.squad2),
    "squad2-excerpts": excerpts(questions.SQUAD2),
    "xquad-excerpts": excerpts(questions.XQUAD),
    # The example reads WikiText's other file.
    "wikitext-detection": detection(file="wikitext2/test.txt", train=250, scored=120),
    "multi30k-detection": detection(file="multi30k/train.en.gz", train=2000, scored=600),
    "wnut17": Case(
        "token-classification",
        "f1",
        ENCODERS,
        files(
            "wnut17",
            "wnut17train.conll emerging.dev.conll emerging.test.annotated",
            format="conll",
        ),
    ),
    "snips": Case(
        "token-classification", "f1", ENCODERS, files("snips", "train.jsonl.gz - test.jsonl.gz")
    ),
    "alice-masked": masked_lm(small_corpora.alice, 300),
    "wikitext-masked": masked_lm(small_corpora.wikitext, 150),
    "alice-causal": causal_lm(small_corpora.alice, 50, model={"max_length": 128}),
    "gsm8k": causal_lm(small_corpora.gsm8k, 24),
    "multi30k": seq2seq(small_corpora.multi30k, 96),
    "scitldr": seq2seq(small_corpora.scitldr, 64),
}
