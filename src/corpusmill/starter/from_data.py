"""A starter recipe for a data file."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from corpusmill.corpora.options import Split
from corpusmill.corpora.reading import read
from corpusmill.corpora.sources import resolve
from corpusmill.objectives import OBJECTIVES
from corpusmill.recipe.corpus import Corpus
from corpusmill.starter.guessing import Guess, guess
from corpusmill.starter.sampling import Sample, sample_of
from corpusmill.starter.writing import comment, document, name_from, path_from, section
from corpusmill.utils.errors import InputError

_SMALL_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_PLAIN_DECODER = "distilbert/distilgpt2"
_BASES = {
    "seq2seq": "google-t5/t5-small",
    "causal-lm": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "question-answering": "distilbert/distilbert-base-cased-distilled-squad",
}
_SPLIT_WORDS = {"valid": ("valid", "validation", "val", "dev"), "test": ("test",)}
_LANGUAGE_SUFFIX = re.compile(r"(.+\.)(?!md|py|sh|po|gz|xz)[a-z]{2}(\.(?:gz|bz2|xz|zst))?")
_SOURCE_WORD = re.compile(r"(?<![a-z])(src|source)(?![a-z])")

Files = dict[str, Path]


def recipe_for_data(path: Path, folder: Path) -> str:
    sample = sample_of(path)
    files, found, options = _guess_layout(path, sample)
    if error := _read_error(files, options, found.task):
        raise error
    splits = {"train": files} | dict(_other_splits(files, options, found.task))
    name = _name(path)
    corpus = {split: _as_setting(paths, folder) for split, paths in splits.items()} | options
    sections = [
        section(
            {"name": name, "task": found.task},
            f"The task and the columns are guessed from {path.name}. `corpusmill preview` shows "
            "the rows as the model will get them.",
        ),
        section({"data": {name: corpus}}, *_data_notes(sample, splits)),
    ]
    if found.labels:
        sections.append(section({"labels": found.labels}, "Some rows seem to have several labels."))
    example = comment("Transforms run in the order written. For example:", "transforms: [dedupe]")
    return document([*sections, example, *_model_sections(found, sample)])


def _guess_layout(path: Path, sample: Sample) -> tuple[Files, Guess, dict[str, Any]]:
    if sample.options.get("format") == "text":
        if target := _aligned_target(path):
            return {"source": path, "target": target}, Guess("seq2seq", {}), {}
        return {"path": path}, Guess("causal-lm", {}), sample.options
    found = guess(sample.columns)
    if found is None:
        problem = f"none of the columns {list(sample.columns)!r:.400} seems to hold text."
        raise InputError.at(path, None, f"{problem} Name the one that does `text`.")
    columns = {
        role: int(column) if sample.options.get("header") is False else column
        for role, column in found.columns.items()
        if column != role
    }
    return {"path": path}, found, sample.options | ({"columns": columns} if columns else {})


def _aligned_target(source: Path) -> Path | None:
    """The other side of `src-train.txt` or `train.en`."""
    names = [_SOURCE_WORD.sub(word, source.name) for word in ("tgt", "trg", "target")]
    if own := _LANGUAGE_SUFFIX.fullmatch(source.name):
        names += sorted(
            other.string
            for file in source.parent.iterdir()
            if (other := _LANGUAGE_SUFFIX.fullmatch(file.name)) and other[1] == own[1]
        )
    candidates = (source.with_name(name) for name in names if name != source.name)
    return next(filter(Path.is_file, candidates), None)


def _read_error(files: Files, options: dict[str, Any], task: str) -> InputError | None:
    """The error that reading the first rows of these files gives, if any."""
    try:
        split = Split.model_validate(files)
        corpus = Corpus(train=split, **options)
        [source] = resolve(split, corpus)
        tables = read(source, OBJECTIVES.find(task).roles, Counter(), languages=corpus.languages)
        if next(tables, None) is None:
            return InputError.at(source.name, None, "no row is complete. Name another file.")
    except InputError as error:
        return error
    return None


def _other_splits(train: Files, options: dict[str, Any], task: str) -> Iterator[tuple[str, Files]]:
    for split, words in _SPLIT_WORDS.items():
        for word in words:
            files = {k: f.with_name(f.name.replace("train", word)) for k, f in train.items()}
            renamed = all(files[key] != train[key] for key in train)
            if renamed and not _read_error(files, options, task):
                yield split, files
                break


def _as_setting(files: Files, folder: Path) -> str | dict[str, str]:
    paths = {key: path_from(folder, file) for key, file in files.items()}
    return paths.get("path", paths)


def _name(path: Path) -> str:
    stem = path.name.partition(".")[0]
    return name_from(path.resolve().parent.name if stem.lower() in ("train", "data") else stem)


def _data_notes(sample: Sample, splits: dict[str, Files]) -> Iterator[str]:
    yield "Paths are relative to this recipe, and may be globs or URLs."
    if len(sample.columns) > 1:
        yield f"The file's columns are: {', '.join(islice(sample.columns, 40))}."
    if "target" in splits["train"]:
        yield "The target was found by its name: check that it is the language you want."
    yield from sample.notes
    if missing := [f"`{split}`" for split in _SPLIT_WORDS if split not in splits]:
        yield f"Without {' or '.join(missing)} files, those rows are held out from `train`."


def _model_sections(found: Guess, sample: Sample) -> Iterator[str]:
    task = found.task
    model: dict[str, Any] = {"base": _BASES.get(task, _SMALL_ENCODER)}
    if task == "causal-lm":
        is_chat = {"messages", "source"} & set(found.columns)
        model |= {"lora": True} if is_chat else {"base": _PLAIN_DECODER}
    text = "".join(str(values[:200]) for values in sample.columns.values())
    other_script = sum(char > "\u00ff" and char.isalpha() for char in text) > len(text) / 100
    # The causal models' tokenizers work on bytes, so they cover every script.
    if task == "seq2seq" or (other_script and task != "causal-lm"):
        yield section(
            {"tokenizer": {"mode": "extend"}},
            "Adds the characters and subwords of your data that the base model's tokenizer lacks.",
        )
    yield section(
        {"model": model},
        "A small, mostly English model that trains on a CPU. Any Hugging Face name or folder "
        "works here.",
    )
    yield comment(
        "Training settings are chosen to suit the model and the data. To choose your own:",
        "train: {epochs: 3, learning_rate: 1e-4}",
    )
