"""Finds the files of each split, starting from the file, folder or archive that the user names."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from corpusmill.corpora.opening.archives import member_at
from corpusmill.corpora.opening.containers import saved_dataset_files, splits_in
from corpusmill.corpora.opening.files import DataFile
from corpusmill.starter.tools import tools_file_in
from corpusmill.utils.errors import InputError
from corpusmill.utils.urls import is_url

SPLIT_WORDS = {"valid": ("valid", "validation", "val", "dev"), "test": ("test",)}
_LANGUAGE_SUFFIX = re.compile(r"(.+\.)(?!md|py|sh|po|gz|xz)[a-z]{2}(\.(?:gz|bz2|xz|zst))?")
_SOURCE_WORD = re.compile(r"(?<![a-z])(src|source)(?![a-z])")
_TRAIN = re.compile(r"(?<![a-z])(train|TRAIN)|Train")
_DOCUMENTATION = re.compile(r"(readme|licen[cs]e)\b.*", re.IGNORECASE)
_NOT_DATA = re.compile(rf"[._~].*|{_DOCUMENTATION.pattern}|.*\.(md|ya?ml)", re.IGNORECASE)
_MAX_LISTED = 8

Files = dict[str, str | list[str]]
"""A split's `path`, or its line-aligned files by role."""


@dataclass(frozen=True)
class Start:
    train: Files
    others: dict[str, Files] = field(default_factory=dict)
    """The splits that a container names. Others may be found by their file names."""


def start_from(location: str) -> Start:
    if splits := splits_in(location):
        files: dict[str, Files] = {split: {"path": path} for split, path in splits.items()}
        return Start(files.pop("train" if "train" in files else next(iter(files))), files)
    if is_url(location) or not Path(location).is_dir() or saved_dataset_files(Path(location)):
        return Start({"path": location})
    return _in_folder(Path(location))


def _in_folder(folder: Path) -> Start:
    entries = sorted(entry for entry in folder.iterdir() if not _NOT_DATA.fullmatch(entry.name))
    if entries[1:] and (tools := tools_file_in(folder)):
        entries.remove(tools)
    folders = [entry for entry in entries if entry.is_dir()]
    files = [entry for entry in entries if entry.is_file()]
    if folder / "train" in folders:
        return start_from(str(folder / "train"))
    if sum(any(each.glob("*.txt")) for each in folders) > 1:
        return Start({"path": str(folder / "*" / "*.txt")})
    named_train = [file for file in files if re.match(r"train\b", file.name)]
    with_train = [file for file in files if _TRAIN.search(file.name)]
    sources = [file for file in with_train or files if _SOURCE_WORD.search(file.name)]
    sources = [file for file in sources if aligned_targets(str(file))]
    for found in (named_train, with_train, sources, entries):
        if len(found) == 1:
            return start_from(str(found[0]))
    endings = Counter("".join(file.suffixes[-2:]) for file in named_train or files)
    has_splits = with_train or any(re.search("test|dev|val", file.name.lower()) for file in files)
    if len(endings) == 1 and (named_train or not (has_splits or folders)):
        pattern = f"{'train' if named_train else ''}*{min(endings)}"
        if any(_DOCUMENTATION.fullmatch(file.name) for file in folder.glob(pattern)):
            # No glob leaves out README.txt and nothing else.
            return Start({"path": list(map(str, files))})
        return Start({"path": str(folder / pattern)})
    names = ", ".join(entry.name for entry in (with_train or entries)[:_MAX_LISTED])
    problem = f"name the file in this folder to train on: {names}." if names else "it has no files."
    raise InputError.at(folder, None, problem)


def aligned_targets(location: str) -> list[Path]:
    """The files that could be the other side of `src-train.txt` or `train.en`."""
    source = Path(location)
    if is_url(location) or not source.is_file():
        return []
    names = [_SOURCE_WORD.sub(word, source.name) for word in ("tgt", "trg", "target")]
    if own := _LANGUAGE_SUFFIX.fullmatch(source.name):
        names += sorted(
            other.string
            for file in source.parent.iterdir()
            if (other := _LANGUAGE_SUFFIX.fullmatch(file.name)) and other[1] == own[1]
        )
    candidates = (source.with_name(name) for name in names if name != source.name)
    return [file for file in candidates if file.is_file()]


def neighbours(train: Files, split: str) -> Iterator[Files]:
    """Files that are named like `train`, with a word for this split in place of "train"."""
    for word in SPLIT_WORDS[split]:
        renamed: Files = {key: _renamed(location, word) for key, location in train.items()}
        if all(renamed.values()):
            yield renamed


def _renamed(location: str | list[str], word: str) -> str:
    if isinstance(location, list) or is_url(location):
        return ""
    path = Path(location)
    # The split is in the last name that is not a wildcard, as in train/*/*.txt.
    named = next(each for each in (path, *path.parents) if not each.name.startswith("*"))
    if not named.name:
        return ""
    name = named.name.replace("train", word).replace("Train", word.title())
    other = named.with_name(name.replace("TRAIN", word.upper()))
    if other == named:
        return ""
    exists = other.exists() or any(other.parent.glob(other.name))
    return str(other / path.relative_to(named)) if exists else ""


def name_of(location: str) -> str:
    """The name of the file, or that of its folder if the file's says nothing."""
    member = member_at(location)
    path = Path(str(DataFile(member.archive if member else location)))
    stem = path.name.partition(".")[0]
    return path.parent.name if stem.lower() in ("train", "data", "") else stem
