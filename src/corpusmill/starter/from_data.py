"""A starter recipe for data."""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from corpusmill.config.sections import SPLITS
from corpusmill.corpora.opening import beir
from corpusmill.corpora.opening.archives import member_at
from corpusmill.corpora.options import ReadOptions
from corpusmill.objectives import OBJECTIVES
from corpusmill.recipe import Recipe, parse_recipe
from corpusmill.recipe.gate_rules import TASKS_WITH_BASELINE
from corpusmill.recipe.loading import apply_override
from corpusmill.starter import refusals, trial
from corpusmill.starter.choosing import Wishes, as_flags, choose, left_out, other_tasks, pick
from corpusmill.starter.finding import (
    SPLIT_WORDS,
    Files,
    Start,
    aligned_targets,
    name_of,
    neighbours,
    start_from,
)
from corpusmill.starter.label_settings import label_settings
from corpusmill.starter.matching import Evidence, Reading
from corpusmill.starter.model_choice import model_settings
from corpusmill.starter.row_id import id_column
from corpusmill.starter.sampling import Sample, sample_of
from corpusmill.starter.tools import tool_columns, tools_file_in
from corpusmill.starter.writing import Starter, comment, document, name_from, path_from, section
from corpusmill.utils.errors import InputError, suggest
from corpusmill.utils.urls import is_url, without_secrets

READ_OPTIONS = {*ReadOptions.model_fields, "languages"} - {"columns"}
_ROWS_SHOWN = 3
_COMMENTS = {
    "tokenizer": "Adds the characters and subwords of your data that the base model's tokenizer "
    "lacks.",
    "model": "A small, mostly English model that trains on a CPU. Any Hugging Face name or folder "
    "works here.",
    "promote": "Whether a model must also beat a baseline that takes seconds to train.",
}


def recipe_for_data(location: str, folder: Path, wishes: Wishes) -> Starter:
    return _Draft(location, folder, wishes).starter()


class _Draft:
    def __init__(self, location: str, folder: Path, wishes: Wishes) -> None:
        self._shown = without_secrets(location)
        self._location, self._folder = location, folder
        roles = {role: names for role, names in wishes.columns.items() if role != "id"}
        self._wishes = replace(wishes, columns=roles)
        self._given_id = next(iter(wishes.columns.get("id", ())), None)
        self._name = name_from(name_of(location))
        self._notes: list[str] = []
        self._options: dict[str, Any] = {"encoding": wishes.encoding} if wishes.encoding else {}
        self._overrides = []
        for setting in wishes.settings:
            key, _, value = setting.partition("=")
            if key == "delimiter" and len(value) == 1:  # Alone, "," and "|" are no text in YAML.
                self._options[key] = value
            elif key.partition(".")[0] in READ_OPTIONS:
                apply_override(setting, self._options)
            else:
                self._overrides.append(setting)

    def starter(self) -> Starter:
        if beir.is_folder(self._location) or self._options.get("format") == "beir":
            return self._for_beir()
        start = start_from(self._location)
        sources = trial.sources_of(self._bare(start.train, "causal-lm", self._options), "train")
        sample = sample_of(sources, self._options)
        refusals.refuse_annotators(sources, sample, self._shown)
        self._notes += sample.notes
        train, reading, options = self._read_as(start.train, sample)
        takes_tools = "tools" in OBJECTIVES.find(reading.task).roles.allowed
        if takes_tools and "path" in train:
            options = options | self._tools_option(train, reading.task, options)
        splits = {"train": train} | dict(self._other_splits(start, train, reading.task, options))
        corpus = {split: self._as_setting(files) for split, files in splits.items()} | options
        content = {"name": self._name, "task": reading.task, "data": {self._name: corpus}}
        content |= self._labels(reading)
        rows = self._training_rows(content, corpus)
        task = self._add_model(content, rows)
        names = reading.names
        if "path" in train and self._add_id(content, corpus, id_column(sample.columns, reading)):
            names = {"id": [corpus["columns"]["id"]], **names}
        unused = left_out(reading, sample.columns) if "path" in train else []
        if takes_tools and "tools" not in names and (found := tool_columns(sample.columns)):
            names, unused = names | {"tools": found}, [n for n in unused if n not in found]
        text = document(self._sections(self._overridden(content), unused, corpus))
        shown = rows[:_ROWS_SHOWN]
        return Starter(text, task, reading.layout, names, shown, unused, self._notes)

    def _tools_option(self, train: Files, task: str, options: dict[str, Any]) -> dict[str, str]:
        """A tools.json beside the data is taken if some rows have calls and no tools."""
        first = train["path"] if isinstance(train["path"], str) else train["path"][0]
        if "tools" in options or is_url(first) or not (file := tools_file_in(Path(first).parent)):
            return {}
        rows = trial.first_rows(self._bare(train, task, options))
        turns = (turn for row in rows if "tools" not in row for turn in row.get("messages", ()))
        if not any("tool_calls" in turn for turn in turns):
            return {}
        try:
            trial.first_rows(self._bare(train, task, options | {"tools": str(file.absolute())}))
        except InputError as error:
            self._notes.append(f"{file.name} is not used as `tools`: {error}")
            return {}
        self._notes.append(f"Rows without tools of their own are offered those of {file.name}.")
        return {"tools": self._relative(str(file))}

    def _for_beir(self) -> Starter:
        task = self._wishes.task or "embedding"
        if self._wishes.columns or not OBJECTIVES.find(task).roles.are_for_search:
            problem = "a BEIR folder takes no --column, and only the tasks embedding and reranking."
            raise InputError.at(self._shown, None, f"{problem} Correct the flags.")
        first, *others = [s for s in SPLITS if beir.has_split(self._location, s)] or ["train"]
        files = dict.fromkeys(["train", *others], self._location)
        if first != "train":
            files["train"] = beir.files_of(self._location, first)[0]
            name = Path(files["train"]).name
            self._notes.append(f"There is no qrels/train.tsv, so `train` is {name}.")
        corpus: dict[str, Any] = {"format": "beir", **self._options}
        corpus |= {split: self._relative(location) for split, location in files.items()}
        if self._given_id:
            corpus["columns"] = {"id": self._given_id}
        content = {"name": self._name, "task": task, "data": {self._name: corpus}}
        rows = self._training_rows(content, corpus)
        task = self._add_model(content, rows)
        text = document(self._sections(self._overridden(content), [], corpus))
        return Starter(text, task, "a BEIR folder", rows=rows[:_ROWS_SHOWN], notes=self._notes)

    def _add_model(self, content: dict[str, Any], rows: list[trial.Row]) -> str:
        """Add the model and the gate's rule, and return the task, which `--set` may change."""
        content |= model_settings(content["task"], rows)
        task = self._recipe(content).task
        if task in TASKS_WITH_BASELINE:
            content["promote"] = {"beat_baseline": True}
        return task

    def _training_rows(self, content: dict[str, Any], corpus: dict[str, Any]) -> list[trial.Row]:
        """If the recipe works only without the splits that were found by name, they are removed."""
        recipe = self._recipe(content)
        try:
            rows = trial.training_rows(recipe)
        except InputError as error:
            others = [f"`{split}`" for split in SPLIT_WORDS if corpus.pop(split, None)]
            if not others:
                raise
            rows = trial.training_rows(self._recipe(content))
            self._notes.append(f"Not used as {' and '.join(others)}: {error}")
        if not rows:
            raise InputError.at(self._shown, None, "no row is complete. Name another file.")
        return rows

    def _add_id(self, content: dict[str, Any], corpus: dict[str, Any], found: str | None) -> bool:
        """A column that was only found, and not asked for, is left out if some file lacks it."""
        if not (name := self._given_id or found):
            return False
        with_id = corpus | {"columns": {"id": name, **corpus.get("columns", {})}}
        try:
            trial.read_every_file(self._recipe(content | {"data": {self._name: with_id}}))
        except InputError:
            if self._given_id:
                raise
            return False
        corpus.update(with_id)
        return True

    def _overridden(self, content: dict[str, Any]) -> dict[str, Any]:
        changed = dict(content)
        for override in self._overrides:
            apply_override(override, changed)
        return changed

    def _recipe(self, content: dict[str, Any]) -> Recipe:
        return parse_recipe(self._overridden(content), self._folder)

    def _bare(self, files: Files, task: str, options: dict[str, Any]) -> Recipe:
        data = {self._name: {"train": files, **options}}
        return parse_recipe({"name": self._name, "task": task, "data": data}, self._folder)

    def _read_as(self, files: Files, sample: Sample) -> tuple[Files, Reading, dict[str, Any]]:
        wishes, options = self._wishes, sample.options
        is_lines = options.get("format") == "text" and wishes.task in (None, "seq2seq")
        if (
            is_lines
            and isinstance(files["path"], str)
            and set(wishes.columns) <= {"target"}
            and (targets := aligned_targets(files["path"]))
        ):
            reading = Reading("line-aligned files", "seq2seq", Evidence.STATED, {})
            target = str(self._aligned_target(targets))
            return {"source": files["path"], "target": target}, reading, self._options
        if not wishes.columns:
            refusals.refuse_preferences(sample, wishes.task, self._shown)
        by_name = {
            role: [sample.positions.get(name, name) for name in names]
            for role, names in wishes.columns.items()
        }
        reading = choose(sample.columns, replace(wishes, columns=by_name), self._shown)
        refusals.refuse_rejected_examples(reading, sample, self._shown)
        if not wishes.task:
            others = map(as_flags, other_tasks(reading, sample.columns))
            self._notes += [f"The file also suits: {flags}" for flags in islice(others, 3)]
        columns = reading.setting(sample.columns, by_position=options.get("header") is False)
        return files, reading, options | ({"columns": columns} if columns else {})

    def _aligned_target(self, targets: list[Path]) -> Path:
        names, wishes = [target.name for target in targets], self._wishes
        if given := wishes.columns.get("target"):
            if (name := Path(given[0]).name) not in names:
                problem = f"'{name}' is not a file that goes with it. {suggest(name, names)}"
                raise InputError.at(self._shown, None, problem)
            return targets[names.index(name)]
        if len(targets) > 1:
            flags = [shlex.join(["--column", f"target={name}"]) for name in names]
            return targets[
                pick("several files could hold the targets.", flags, wishes, self._shown)
            ]
        self._notes.append(f"The targets are the lines of {names[0]}, found by its name.")
        return targets[0]

    def _other_splits(
        self, start: Start, train: Files, task: str, options: dict[str, Any]
    ) -> Iterator[tuple[str, Files]]:
        for split in SPLIT_WORDS:
            for files in (
                [start.others[split]] if split in start.others else neighbours(train, split)
            ):
                try:
                    trial.first_rows(self._bare(files, task, options))
                except InputError as error:
                    self._notes.append(f"Not used as `{split}`: {error}")
                else:
                    yield split, files
                    break

    def _labels(self, reading: Reading) -> dict[str, Any]:
        tags = reading.roles.get("tags", [])
        if any(each.startswith("labels") for each in self._overrides):
            return {}
        if tags and tags[0].has_lists and all(map(str.isdecimal, tags[0].distinct)):
            self._notes.append("The tags are numbers. To score entities, give `labels.names`.")
        found = reading.roles.get("label", [])
        if len(found) != 1:
            return {}
        settings, why = label_settings(found[0])
        if not settings:
            return {}
        self._notes.append(why)
        return {"labels": settings}

    def _as_setting(self, files: Files) -> Any:
        paths = {
            key: self._relative(each) if isinstance(each, str) else list(map(self._relative, each))
            for key, each in files.items()
        }
        return paths.get("path", paths)

    def _relative(self, location: str) -> str:
        if member := member_at(location):
            return f"{location.partition('::')[0]}::{self._relative(member.archive)}"
        return location if is_url(location) else path_from(self._folder, Path(location))

    def _sections(
        self, content: dict[str, Any], unused: list[str], corpus: dict[str, Any]
    ) -> Iterator[str]:
        yield section(
            {key: content.pop(key) for key in ("name", "task")},
            f"Written for {Path(self._shown).name}. `corpusmill preview` shows the rows as the "
            "model will get them.",
        )
        notes = ["Paths are relative to this recipe, and may be globs or URLs.", *self._notes]
        if unused:
            notes.append(f"These columns of text are left out: {', '.join(unused)}.")
        if missing := [f"`{split}`" for split in SPLIT_WORDS if split not in corpus]:
            notes.append(
                f"Without {' or '.join(missing)} files, those rows are held out from `train`."
            )
        yield section({"data": content.pop("data")}, *notes)
        given = {override.partition("=")[0].partition(".")[0] for override in self._overrides}
        for key in sorted(content, key=lambda key: key in _COMMENTS):
            yield section({key: content[key]}, "" if key in given else _COMMENTS.get(key, ""))
        yield comment(
            "Transforms run in the order written, and training settings are chosen to suit the "
            "model and the data. To set your own:",
            "transforms: [dedupe]",
            "train: {epochs: 3, learning_rate: 1e-4}",
        )
