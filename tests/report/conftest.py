import gzip

import pytest

from corpusmill.recipe import parse_recipe
from corpusmill.report import DataReport
from corpusmill.steps.order import run_until
from corpusmill.steps.resolve import resolve_job


@pytest.fixture
def write(tmp_path):
    def write(name, lines):
        (tmp_path / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        return name

    return write


@pytest.fixture
def pairs(write):
    """Line-aligned files, as a recipe names them."""

    def pairs(sources, targets=None, name="pairs"):
        return {
            "source": write(f"{name}.en", sources),
            "target": write(f"{name}.de", targets or [text.upper() for text in sources]),
        }

    return pairs


@pytest.fixture
def run(tmp_path):
    def run(corpus, *, name="main", task="seq2seq", until="transform", **sections):
        recipe = {"name": "test", "task": task, "data": {name: corpus}, "holdout": False}
        job = resolve_job(parse_recipe({**recipe, **sections}, tmp_path))
        return job, run_until(job, until)

    return run


@pytest.fixture
def report(run):
    def report(corpus, **options):
        job, done = run(corpus, **options)
        return DataReport(job, done["transform"], done.get("vocab"), done.get("tokenizer"))

    return report


@pytest.fixture(scope="session")
def multi30k(shared_data):
    def lines(language):
        with gzip.open(shared_data / "multi30k" / f"train.{language}.gz", "rt") as file:
            return [line.rstrip("\n") for line in file]

    return {language: lines(language) for language in ("en", "de", "fr", "cs")}
