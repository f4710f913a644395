"""The question-answering corpora of default_cases.py."""

import json
from pathlib import Path
from typing import Any

import yaml

from corpusmill.data.prepared import RAW_VALID, PreparedData
from corpusmill.data.shards import roles_only
from corpusmill.recipe import parse_recipe
from corpusmill.steps.evaluate import read_split
from corpusmill.steps.order import run_until
from corpusmill.steps.resolve import resolve_job

EXAMPLE = Path(__file__).resolve().parents[1] / "examples/squad2.yaml"
SQUAD2, XQUAD = "squad2-dev-half/dev-v2.0.json", "xquad/xquad.en.json"
EXCERPT_CHARACTERS = 240
Row = dict[str, Any]


def example(data: Path) -> dict[str, Any]:
    recipe = yaml.safe_load(EXAMPLE.read_text(encoding="utf-8"))
    recipe["data"]["squad"]["train"] = str(data / SQUAD2)
    return {key: recipe[key] for key in ("data", "holdout", "transforms")}


def rows_of(recipe: dict[str, Any], split: str) -> list[Row]:
    job = resolve_job(parse_recipe({"name": "rows", "task": "question-answering", **recipe}))
    [rows] = read_split(PreparedData(run_until(job, "transform")["transform"]), split).values()
    return roles_only(rows).to_pylist()


def written(folder: Path, name: str, **splits: list[Row]) -> dict[str, Any]:
    files = {split: folder / f"{name}-{split}.jsonl" for split in splits}
    for split, file in files.items():
        file.write_text("".join(json.dumps(row) + "\n" for row in splits[split]), encoding="utf-8")
    return {"data": {"rows": {split: str(file) for split, file in files.items()}}}


def squad2(data: Path, folder: Path, on_test: bool) -> dict[str, Any]:
    """The example's rows. Its threshold needs validation rows too, so they are cut in two."""
    recipe = example(data)
    if on_test:
        return recipe
    valid = rows_of(recipe, RAW_VALID)
    half = len(valid) // 2
    train = rows_of(recipe, "train")
    return written(folder, "squad2", train=train, valid=valid[:half], test=valid[half:])


def excerpt(row: Row) -> Row:
    """The row with a few lines of its context, in which the answer's place varies."""
    context, first = row["context"], row["answers"][0]
    before = len(row["question"]) * 37 % EXCERPT_CHARACTERS
    start = context.rfind(" ", 0, max(0, first["start"] - before)) + 1
    end = context.find(" ", max(start + EXCERPT_CHARACTERS, first["start"] + len(first["text"])))
    text = context[start : end if end > 0 else None]
    inside = [each["text"] for each in row["answers"] if each["text"] in text]
    answers = [{"text": first["text"], "start": first["start"] - start}]
    answers += [{"text": each, "start": text.index(each)} for each in inside[1:]]
    return {"question": row["question"], "context": text, "answers": answers}


def excerpts(data: Path, folder: Path, _: bool, *, file: str) -> dict[str, Any]:
    """Answerable questions beside excerpts, which a CPU trains on quickly. There is no test set.

    The paragraphs that the example tests on are left out.
    """
    tested = {row["context"] for row in rows_of(example(data), "test")}
    whole = {"data": {"rows": {"train": str(data / file)}}, "holdout": False}
    rows = [r for r in rows_of(whole, "train") if r["answers"] and r["context"] not in tested]
    scored = set(list(dict.fromkeys(row["context"] for row in rows))[::3])
    train = [excerpt(row) for row in rows if row["context"] not in scored]
    test = [excerpt(row) for row in rows if row["context"] in scored]
    return written(folder, Path(file).stem, train=train, test=test)
