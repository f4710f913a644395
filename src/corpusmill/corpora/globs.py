"""Expanding the paths, globs and URLs of a split into files."""

import glob
import re
from pathlib import Path

from corpusmill.corpora.files import file_system, rewording_errors
from corpusmill.utils.errors import InputError
from corpusmill.utils.urls import is_url, is_web_url, without_secrets

_WILDCARD = re.compile(r"(\*\*/|\*+|\?|\[[^/]+?\])")


def expand(pattern: str) -> list[str]:
    """The files that `pattern` names, sorted; at least one."""
    with rewording_errors(pattern):
        found = _remote_files(pattern) if is_url(pattern) else _local_files(Path(pattern))
    if not found:
        raise InputError.at(
            without_secrets(pattern), None, "no file matches. Paths are relative to the recipe."
        )
    return sorted(set(found))


def _folder_error(name: object) -> InputError:
    return InputError.at(name, None, f"this is a folder. Name its files, as in {name}/*.csv.")


def _local_files(pattern: Path) -> list[str]:
    # Whatever exists as written is not a pattern, so a folder may be called "data [2024]".
    literal = next(path for path in (pattern, *pattern.parents) if path.exists())
    if literal == pattern:
        if pattern.is_dir():
            raise _folder_error(pattern)
        return [str(pattern)]
    rest = str(pattern.relative_to(literal))
    if not _WILDCARD.search(rest):
        raise FileNotFoundError
    found = (literal / name for name in glob.glob(rest, root_dir=literal, recursive=True))  # noqa: PTH207
    # Like hidden files, the lock files that Office leaves beside open ones are not data.
    return [str(path) for path in found if not path.is_dir() and not path.name.startswith("~$")]


def _remote_files(url: str) -> list[str]:
    system, path = file_system(url)
    if is_web_url(url) or not _WILDCARD.search(path):
        if system.info(path)["type"] == "directory":
            raise _folder_error(without_secrets(url))
        return [url]
    # A file system's own paths lack the host, the credentials and any chained URL.
    before, written, after = url.rpartition(path.lstrip("/"))
    return [
        before + name.lstrip("/") + after if written else system.unstrip_protocol(name)
        for name, info in system.glob(path, detail=True).items()
        if info["type"] != "directory"
    ]


def wildcard_values(pattern: str, file: str) -> tuple[str, ...]:
    """What the `*` and `?` of a pattern stand for in one of the files that it matched."""
    meanings = {"**/": "((?:.*/)?)", "**": "(.*)", "*": "([^/]*)", "?": "([^/])"}
    expression = "".join(
        meanings.get(text, ".+?") if index % 2 else re.escape(text)
        for index, text in enumerate(_WILDCARD.split(pattern))
    )
    match = re.fullmatch(expression, file) if file != pattern else None
    return match.groups() if match else ()
