"""An artifact: an immutable folder, with a manifest that lists the digest of each file."""

import json
import shutil
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from corpusmill.utils.digests import digest_file, digest_json, link_keeping_digest
from corpusmill.utils.errors import RunError

MANIFEST = "manifest.json"
FORMAT_VERSION = 1


class DamagedArtifactError(Exception):
    """A folder does not hold what its manifest lists."""


class MissingArtifactError(DamagedArtifactError):
    """The artifact does not exist at all."""


class Manifest(NamedTuple):
    key: Mapping[str, Any]
    files: dict[str, str]
    sub_artifacts: list[str]
    """The names of its sub-artifacts, such as each shard's result, which a rebuild can reuse."""

    @classmethod
    def parse(cls, content: bytes, location: object) -> Self:
        try:
            found = json.loads(content)
            if (version := found["format"]) != FORMAT_VERSION:
                raise RunError(
                    f"{location} has store format {version}, and this release reads format "
                    f"{FORMAT_VERSION}. Upgrade corpusmill, or use another store."
                )
            files = dict(found["files"])
            if any(Path(name).is_absolute() or ".." in Path(name).parts for name in files):
                raise ValueError("a file is outside the folder")
            return cls(found["key"], files, list(found.get("shares", ())))
        except (ValueError, KeyError, TypeError) as error:
            raise DamagedArtifactError(f"{MANIFEST} is damaged") from error


@dataclass(frozen=True)
class Artifact:
    path: Path
    """Its local folder, which is also what `Store.open` takes.

    Files from S3 are downloaded on demand, so read through `folder`, `fetch` or `read_json`.
    """
    files: Mapping[str, str]
    """The SHA-256 of each file, by its relative path, in sorted order."""

    @classmethod
    def of(cls, folder: Path) -> "Artifact":
        """Hash the files that are in a folder now."""
        files = (path for path in folder.rglob("*") if path.is_file())
        names = sorted(path.relative_to(folder).as_posix() for path in files)
        return Artifact(folder, {name: digest_file(folder / name) for name in names})

    @classmethod
    def seal(
        cls, folder: Path, key: Mapping[str, Any], sub_artifacts: Iterable[str] = ()
    ) -> "Artifact":
        """Write the manifest of a finished folder."""
        found = cls.of(folder)
        manifest = {"key": key, "files": dict(found.files), "shares": sorted(set(sub_artifacts))}
        write_json(folder / MANIFEST, {"format": FORMAT_VERSION, **manifest})
        _share_like_manifest(folder, found.files)
        return found

    @classmethod
    def open(cls, folder: Path) -> "Artifact":
        """Read the manifest and check every file against it."""
        try:
            files = Manifest.parse((folder / MANIFEST).read_bytes(), folder).files
            _share_like_manifest(folder, files)
            for name, digest in files.items():
                if digest_file(folder / name) != digest:
                    raise DamagedArtifactError(f"{name} is damaged")
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError) as error:
            error_type = DamagedArtifactError if folder.exists() else MissingArtifactError
            raise error_type(f"{Path(error.filename).relative_to(folder)} is missing") from None
        return Artifact(folder, files)

    @property
    def name(self) -> str:
        """STEP/KEY, which is the same on every machine."""
        return "/".join(self.path.parts[-2:])

    @property
    def folder(self) -> Path:
        """`path`, after downloading all files if the store is remote."""
        return self.path

    @property
    def is_local(self) -> bool:
        """Whether all files are under `path` already."""
        return True

    def fetch(self, name: str) -> Path:
        """The local path of one file or subfolder. Nothing else is downloaded."""
        return self.path / name

    def under(self, *paths: str) -> dict[str, str]:
        """The digests of the named files, and of the files in the named sub-folders."""
        folders = tuple(f"{path}/" for path in paths)
        return {
            name: digest
            for name, digest in self.files.items()
            if name in paths or name.startswith(folders)
        }

    def digest(self, *paths: str) -> str:
        """A digest of the named files and subfolders, or of all files if none is named."""
        return digest_json(self.under(*paths) if paths else self.files)

    def read_json(self, name: str) -> Any:
        return json.loads(self.fetch(name).read_bytes())


def _share_like_manifest(folder: Path, names: Iterable[str]) -> None:
    """Give each file the permissions of the manifest, which follow the umask of its writer.

    safetensors writes files that only their owner can read, which a team's store cannot share.
    Permissions are only added, because a file may be linked into other artifacts too.
    """
    wanted = stat.S_IMODE((folder / MANIFEST).stat().st_mode)
    for name in names:
        with suppress(OSError):  # It may be another user's file, or on a read-only disk.
            mode = stat.S_IMODE((folder / name).lstat().st_mode)
            if mode | wanted != mode:
                (folder / name).chmod(mode | wanted)


def write_json(path: Path, value: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


def link_or_copy(source: Path, target: Path) -> None:
    """Hard-link a file if possible. That is safe because artifacts are never modified."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        link_keeping_digest(source, target)
    except OSError:
        shutil.copyfile(source, target)
