"""Writing into a user's folder, where only what corpusmill wrote before is replaced."""

import fcntl
import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from corpusmill.cli.terminal import say
from corpusmill.models.formats import FORMATS
from corpusmill.models.layout import EXPORT_CONFIG
from corpusmill.recipe.model_files import CONFIG_FILE
from corpusmill.store import write_json
from corpusmill.utils.errors import InputError

# Lists what we copied, so that the next run replaces those files and no others.
_FILE_LIST = ".corpusmill-output.json"
# The files of formats are listed apart, because a folder's digest as a base covers its .json files.
_FORMAT_LIST = ".corpusmill-formats"
_STAGING = ".corpusmill-partial"
# The second name is used where the first is the user's own file.
CARD_NAMES = ("README.md", "MODEL_CARD.md")
# A card ends with its own digest, which tells whether someone has edited it. It is not in the list
# of files, because that list is part of the folder's digest as a base model.
_CARD_MARK = re.compile(rb"\n<!-- corpusmill card 1: [0-9a-f]{16} -->\n")


def check_output_folder(folder: Path) -> None:
    if folder.is_dir():
        is_taken = any(entry.name != _STAGING for entry in folder.iterdir())
    else:
        is_taken = os.path.lexists(folder)
    if is_taken and not (folder / _FILE_LIST).is_file():
        raise InputError(
            f"{folder} holds files that corpusmill did not write. Name a new or empty folder."
        )
    listed_files(folder)


def listed_files(folder: Path) -> list[str]:
    """The files that corpusmill wrote into the folder, apart from the card."""
    return [*_read_list(folder / _FILE_LIST), *_read_list(folder / _FORMAT_LIST)]


def format_of_file(name: str) -> str | None:
    """The format whose sub-folder holds the file, if any does."""
    return next((each for each in FORMATS if name.startswith(f"{each}/")), None)


def _read_list(file: Path) -> list[str]:
    if not file.is_file():
        return []
    folder = file.parent
    try:
        listing = json.loads(file.read_bytes())
        if listing["format"] != 1:
            raise InputError(f"{folder} was written by a newer release. Upgrade corpusmill.")
        paths = {name: folder / name for name in listing["files"]}
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{file} is damaged. Name another folder.") from None
    root = folder.resolve()
    return [name for name, path in paths.items() if path.parent.resolve().is_relative_to(root)]


def marked_card(card: bytes) -> bytes:
    digest = hashlib.sha256(card).hexdigest()[:16]
    return card + f"\n<!-- corpusmill card 1: {digest} -->\n".encode()


def card_in(folder: Path) -> bytes | None:
    """The card that corpusmill wrote into the folder, with any edits."""
    cards = (_content(folder / name) for name in reversed(CARD_NAMES))
    return next((card for card in cards if _CARD_MARK.search(card)), None)


def write_folder(folder: Path, files: Mapping[str, Path], card: bytes | None = None) -> str | None:
    """Copy `files` to their names in `folder`, and return the name that the card got.

    All is copied to a staging folder first, so a failure leaves the earlier files as they were.
    """
    check_output_folder(folder)
    folder.mkdir(parents=True, exist_ok=True)
    staging = folder / _STAGING
    with _locked(folder):
        old = listed_files(folder)
        old += [name for name in CARD_NAMES if _is_replaceable(_content(folder / name), card)]
        card_name = _name_for_card(folder, old) if card else None
        for name in [*files, *filter(None, [card_name])]:
            if _is_users(folder, name, old):
                raise InputError(
                    f"{folder / name} is in the way, and corpusmill did not write it. "
                    "Move it, or name another folder."
                )
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        try:
            # Numbers as names, so that what a killed process leaves here is no model to anyone.
            staged = {name: staging / str(number) for number, name in enumerate(files)}
            for name, source in files.items():
                shutil.copyfile(source, staged[name])
            if card and card_name:
                staged[card_name] = staging / "card"
                staged[card_name].write_bytes(card)
            _swap(folder, old, staged, _staged_lists(staging, files))
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    if card_name and card_name != CARD_NAMES[0]:
        kept = f"{folder / CARD_NAMES[0]} is yours or has your edits, so it stays as it is."
        say(f"{kept} This model's card is {card_name}.", "Warning: ", "bold yellow")
    return card_name


def _staged_lists(staging: Path, names: Iterable[str]) -> list[Path]:
    lists: dict[str, list[str]] = {_FILE_LIST: []}
    for name in names:
        lists.setdefault(_FORMAT_LIST if format_of_file(name) else _FILE_LIST, []).append(name)
    for list_name, listed in lists.items():
        write_json(staging / list_name, {"format": 1, "files": listed})
    return [staging / list_name for list_name in lists]


def _swap(folder: Path, old: list[str], staged: Mapping[str, Path], lists: list[Path]) -> None:
    """Nothing loads a model without its configs, so those are removed first and arrive last."""
    for name in sorted(old, key=_arrival, reverse=True):
        (folder / name).unlink(missing_ok=True)
        for parent in Path(name).parents[:-1]:
            with suppress(OSError):  # It is not empty.
                (folder / parent).rmdir()
    (folder / _FORMAT_LIST).unlink(missing_ok=True)
    for file_list in lists:
        file_list.replace(folder / file_list.name)
    for name in sorted(staged, key=_arrival):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        staged[name].replace(folder / name)


def _arrival(name: str) -> tuple[bool, bool]:
    return name == CONFIG_FILE, name.endswith(EXPORT_CONFIG) or Path(name).name == CONFIG_FILE


def _name_for_card(folder: Path, old: list[str]) -> str:
    usual, other = CARD_NAMES
    return other if _is_users(folder, usual, old) else usual


def _is_users(folder: Path, name: str, old: list[str]) -> bool:
    return name not in old and os.path.lexists(folder / name)


def _is_replaceable(found: bytes, card: bytes | None) -> bool:
    """Whether no edit is lost: it is a card as corpusmill wrote it, or equals the new one."""
    mark = _CARD_MARK.search(found)
    return found == card or (mark is not None and found == marked_card(found[: mark.start()]))


def _content(file: Path) -> bytes:
    return file.read_bytes() if file.is_file() else b""


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Two commands that write one folder take turns, or they would mix two models."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some network file systems cannot lock a folder.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
