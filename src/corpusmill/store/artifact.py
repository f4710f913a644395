"""An immutable folder, and the manifest that vouches for every byte in it."""

import json
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from corpusmill.digests import digest_file, digest_json

MANIFEST = "manifest.json"
FORMAT_VERSION = 1


class DamagedArtifactError(Exception):
    """A folder does not hold what its manifest lists."""


@dataclass(frozen=True)
class Artifact:
    folder: Path
    files: Mapping[str, str]
    """The SHA-256 of each file, by its relative path, in sorted order."""

    @classmethod
    def of(cls, folder: Path) -> Self:
        """A folder as it stands now."""
        files = (path for path in folder.rglob("*") if path.is_file())
        names = sorted(path.relative_to(folder).as_posix() for path in files)
        return cls(folder, {name: digest_file(folder / name) for name in names})

    @classmethod
    def seal(cls, folder: Path, key: Mapping[str, Any]) -> Self:
        """Write the manifest of a finished folder."""
        found = cls.of(folder)
        write_json(folder / MANIFEST, {"format": FORMAT_VERSION, "key": key, "files": found.files})
        return found

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Read the manifest and check every file against it."""
        try:
            manifest = json.loads((folder / MANIFEST).read_bytes())
            version, files = manifest["format"], dict(manifest["files"])
        except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
            raise DamagedArtifactError(f"{MANIFEST} is missing or damaged") from error
        if version != FORMAT_VERSION:
            raise RuntimeError(
                f"{folder} has store format {version}, and this release reads format "
                f"{FORMAT_VERSION}. Upgrade corpusmill, or use another CORPUSMILL_HOME."
            )
        for name, digest in files.items():
            if not (folder / name).is_file():
                raise DamagedArtifactError(f"{name} is missing")
            if digest_file(folder / name) != digest:
                raise DamagedArtifactError(f"{name} is damaged")
        return cls(folder, files)

    def under(self, *parts: str) -> dict[str, str]:
        """The digests of the named files, and of the files in the named sub-folders."""
        folders = tuple(f"{part}/" for part in parts)
        return {
            name: digest
            for name, digest in self.files.items()
            if name in parts or name.startswith(folders)
        }

    def digest(self, *parts: str) -> str:
        """A digest of some parts, or of all. Keys take only the parts that a step reads."""
        return digest_json(self.under(*parts) if parts else self.files)

    def read_json(self, name: str) -> Any:
        return json.loads((self.folder / name).read_bytes())


def write_json(path: Path, value: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


def link_or_copy(source: Path, target: Path) -> None:
    """Share a file between two artifacts; neither is ever written again."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
