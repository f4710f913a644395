"""Files that a plug-in's settings name are in the key, and ship with the model."""

import json
import re
import shutil
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from transforms.running import table
from workshop import job_of, write_recipe

from corpusmill import load_recipe
from corpusmill.data.prepared import PreparedData
from corpusmill.steps.order import run_until
from corpusmill.transforms.pipe import Pipe
from corpusmill.utils.errors import InputError, RunError

PLUGINS = """
import os
from pathlib import Path

from pydantic import BaseModel

from corpusmill.corpora import RecordReader
from corpusmill.transforms import TextTransform

class Entry(BaseModel):
    file: Path

class Append(TextTransform):
    path: Path | None = None
    text: str | None = None
    paths: list[Path] = []
    by_name: dict[str, str] = {}
    nested: list[Entry] = []
    beside: str | None = None
    word: str = ""

    def change(self, text):
        named = [self.path, self.text, *self.paths, *self.by_name.values()]
        named += [entry.file for entry in self.nested]
        named += [self.beside and Path(__file__).parent / self.beside]
        return text + "".join(Path(name).read_text() for name in named if name) + self.word

class Default(TextTransform):
    path: Path = Path("tail.txt")

    def change(self, text):
        return text + self.path.read_text()

class Disturbed(Default):
    def change(self, text):
        if os.environ.get("DISTURB"):
            self.path.write_text(" wrong")
        changed = super().change(text)
        if os.environ.get("DISTURB"):
            self.path.write_text(" one")
        return changed

class Appending(RecordReader):
    def records(self):
        [name] = self.options.reader_options["tails"]
        for number, line in self.lines():
            yield number, {"text": line + Path(name).read_text()}
"""
SETTINGS = {
    "path": {"file_users:Append": {"path": "tail.txt"}},
    "text": {"file_users:Append": {"text": "tail.txt"}},
    "text without extension": {"file_users:Append": {"text": "./tail"}},
    "list": {"file_users:Append": {"paths": ["tail.txt"]}},
    "mapping": {"file_users:Append": {"by_name": {"en": "tail.txt"}}},
    "nested": {"file_users:Append": {"nested": [{"file": "tail.txt"}]}},
    "default": "file_users:Default",
}
settings = pytest.mark.parametrize("entry", SETTINGS.values(), ids=SETTINGS)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The recipe's, which is not the working directory."""
    (folder := tmp_path / "project").mkdir()
    (folder / "file_users.py").write_text(PLUGINS)
    (folder / "rows.txt").write_text("row\n")
    set_tail(folder, " one")
    monkeypatch.syspath_prepend(folder)
    yield folder
    sys.modules.pop("file_users", None)


def set_tail(folder, text):
    for name in ("tail.txt", "tail"):
        (folder / name).write_text(text)


def recipe_in(folder, *transforms, **options):
    data = {"rows": {"train": "rows.txt", **options}}
    return write_recipe(folder, task="causal-lm", data=data, holdout=False, transforms=transforms)


def prepared_text(recipe):
    [shard] = PreparedData(run_until(job_of(recipe), "transform")["transform"]).shards("train")
    return pq.read_table(shard.path)["text"][0].as_py()


@pytest.mark.parametrize(
    "entry",
    [*SETTINGS.values(), {"file_users:Append": {"beside": "tail"}}],
    ids=[*SETTINGS, "word"],
)
def test_editing_a_named_file_redoes_the_transform(entry, folder):
    recipe = recipe_in(folder, entry)
    assert prepared_text(recipe) == "row one"
    set_tail(folder, " two")
    assert prepared_text(recipe) == "row two"


@settings
def test_the_file_ships_and_its_path_is_in_no_key(entry, folder, tmp_path):
    pipe = load_recipe(recipe_in(folder, entry)).pipe("rows")
    saved, key = json.dumps(pipe.save(tmp_path / "export")), json.dumps(pipe.fingerprint("fixed"))
    assert str(tmp_path) not in saved + key
    shutil.rmtree(folder)
    loaded = Pipe.load(json.loads(saved), tmp_path / "export", "rows")
    assert loaded.infer(table(text="new"))["text"].to_pylist() == ["new one"]


def test_a_word_that_equals_a_files_name_stays_a_word(folder):
    entries = {"file_users:Append": {"word": "tail"}}, {"prefix": {"src_prefix": "tail.txt"}}
    assert prepared_text(recipe_in(folder, *entries)) == "tail.txt rowtail"


@pytest.mark.parametrize(
    ("name", "problem"), [("lost.txt", "no file .*lost.txt"), (".", "a folder")]
)
def test_a_path_must_name_a_file(name, problem, folder):
    with pytest.raises(InputError, match=problem):
        load_recipe(recipe_in(folder, {"file_users:Append": {"paths": [name]}}))


def test_editing_a_file_that_a_readers_options_name_reads_the_rows_again(folder):
    options = {"reader_options": {"tails": ["tail.txt"]}}
    recipe = recipe_in(folder, format="file_users:Appending", **options)
    assert prepared_text(recipe) == "row one"
    set_tail(folder, " two")
    assert prepared_text(recipe) == "row two"
    with pytest.raises(InputError, match="built-in reader"):
        job_of(recipe_in(folder, **options))


def test_a_named_file_that_is_changed_and_changed_back_leaves_nothing_cached(folder, monkeypatch):
    recipe = recipe_in(folder, {"file_users:Disturbed": {"path": folder / "tail.txt"}})
    with monkeypatch.context() as patch, pytest.raises(RunError, match=r"tail\.txt changed while"):
        patch.setenv("DISTURB", "1")
        prepared_text(recipe)
    assert prepared_text(recipe) == "row one"


def test_the_example_of_the_manual_follows_its_file(folder):
    page = (Path(__file__).parents[2] / "docs/guides/extending.md").read_text("utf-8")
    (folder / "my_lists.py").write_text(re.search(r"(# my_lists\.py.*?)```", page, re.S)[1])
    (folder / "rows.txt").write_text("a b c\n")
    for unwanted, left in [("a", "b c"), ("b\nc", "a")]:
        (folder / "stop.txt").write_text(unwanted)
        recipe = recipe_in(folder, {"my_lists:DropWords": {"words": "stop.txt"}})
        assert prepared_text(recipe) == left
