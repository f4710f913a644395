"""Finding the files of a BEIR folder: corpus.jsonl, queries.jsonl and qrels/SPLIT.tsv."""

from collections.abc import Sequence
from pathlib import Path

from corpusmill.corpora.opening.files import DataFile
from corpusmill.corpora.opening.globs import expand
from corpusmill.utils.errors import InputError
from corpusmill.utils.urls import is_url, without_secrets

_QRELS = {"train": ("train",), "valid": ("dev", "valid", "validation"), "test": ("test",)}
_COMPRESSIONS = ("", ".gz", ".bz2", ".xz", ".zst")
_LAYOUT = "A BEIR folder has corpus.jsonl, queries.jsonl and files such as qrels/test.tsv."


def files_of(location: str, split: str) -> list[str]:
    """The qrels, queries and corpus file. `location` is the folder, or one of its qrels files."""
    if _is_qrels_file(location):
        qrels, folder = _only(expand(location), location), location.rsplit("/", 2)[0]
    else:
        qrels, folder = _qrels(location, split) or "", location.rstrip("/")
    texts = []
    for name in ("queries.jsonl", "corpus.jsonl"):
        if (found := _first_file(folder, [name])) is None:
            if not is_url(folder) and not Path(folder).is_dir():
                hint = _LAYOUT if Path(folder).exists() else "Paths are relative to the recipe."
                raise _error(folder, f"there is no such folder. {hint}")
            raise _error(folder, f"there is no {name} here. {_LAYOUT}")
        texts.append(found)
    if not qrels:
        present = [name for name in _QRELS if has_split(folder, name)]
        hint = f"Name the folder under `{present[0]}`, or name" if present else "Name"
        problem = f"there is no qrels/{_QRELS[split][0]}.tsv here. {hint} one of its qrels files."
        raise _error(folder, problem)
    return [qrels, *texts]


def is_folder(location: str) -> bool:
    """Whether this is a local folder in BEIR's layout."""
    folder = Path(location)
    return (folder / "qrels").is_dir() and _first_file(location, ["corpus.jsonl"]) is not None


def has_split(location: str, split: str) -> bool:
    """Whether `location` is a folder that has judgements for this split."""
    return not _is_qrels_file(location) and _qrels(location, split) is not None


def _is_qrels_file(location: str) -> bool:
    return DataFile(location).extension == "tsv"


def _qrels(folder: str, split: str) -> str | None:
    return _first_file(folder, [f"qrels/{name}.tsv" for name in _QRELS[split]])


def _first_file(folder: str, names: Sequence[str]) -> str | None:
    for location in (f"{folder.rstrip('/')}/{n}{end}" for n in names for end in _COMPRESSIONS):
        try:
            found = expand(location)
        except InputError:
            continue
        return _only(found, folder)
    return None


def _only(found: list[str], pattern: str) -> str:
    if len(found) > 1:
        raise _error(pattern, "this has several matches. List them one by one.")
    return found[0]


def _error(location: str, problem: str) -> InputError:
    return InputError.at(without_secrets(location), None, problem)
