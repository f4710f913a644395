"""Resolving a recipe's split into data sources, each of which is read and cached as a unit."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr

from corpusmill.corpora.converting.tool_definitions import read_tools_file
from corpusmill.corpora.opening import beir
from corpusmill.corpora.opening.archives import member_at
from corpusmill.corpora.opening.containers import unpack
from corpusmill.corpora.opening.files import DataFile
from corpusmill.corpora.opening.globs import expand, has_wildcard_folder, wildcard_values
from corpusmill.corpora.options import QUERY_OPTIONS, ReadOptions, Split
from corpusmill.corpora.reader import READERS, Reader, format_of
from corpusmill.corpora.sql.result import QueryResult, ResultFile, ResultReader
from corpusmill.utils import named_files
from corpusmill.utils.digests import digest_file, digest_json
from corpusmill.utils.errors import InputError, RunError
from corpusmill.utils.plugins import plugin_source_digest
from corpusmill.utils.urls import without_secrets

# Increase this when the code common to all readers gives other rows for the same bytes.
_VERSION = 3
_PARTITIONED = ("parquet", "arrow", "orc")
_PLAIN_TEXT = ("text", "paragraphs", "document", None)


class DataSource(BaseModel):
    """One file, line-aligned files, a BEIR split or a query's result, with its read options."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    locations: list[str] = Field(repr=False)
    roles: list[str] = []
    """For line-aligned files, the role of each; else empty."""
    options: ReadOptions
    """`format` is None only if the extension is unknown. The task then decides the reader."""
    folder: str | None = None
    """For plain text that is sorted into folders, the name of this file's folder."""
    is_one_of_archive: bool = False
    """Whether the recipe names only the archive that holds this file and others."""
    result: QueryResult | None = None
    """For a query, its stored rows. `locations` then has only the name that is shown."""
    generated: str | None = None
    """The role that a model fills, and that is not read."""
    tools: str = Field(default="", repr=False)
    """JSON text of the tools in the file that `options.tools` names, read once for all steps."""

    _copies: dict[str, Path] = PrivateAttr(default={})

    @property
    def files(self) -> list[DataFile]:
        if self.result:
            return [ResultFile(self.locations[0], result=self.result)]
        return [DataFile(each, self._copies.get(each), self.folder) for each in self.locations]

    @property
    def is_beir(self) -> bool:
        """Whether its files are a BEIR folder's judgements, queries and documents."""
        return self.options.format == "beir" and len(self.locations) > 1

    @property
    def name(self) -> str:
        """The file, or the aligned files, whose lines its rows are."""
        return " + ".join(map(str, self.files[:1] if self.is_beir else self.files))

    @property
    def unit(self) -> str:
        """What the numbers of its rows count: "line", "row" or "record"."""
        readers = self._possible_readers()
        return readers[0].unit if readers else Reader.unit

    def digests(self) -> list[tuple[str, str]]:
        """Each file's name and a digest of its content."""
        files = self.files
        with ThreadPoolExecutor() as threads:  # Line-aligned files are hashed side by side.
            digests = threads.map(DataFile.digest, files) if files[1:] else [files[0].digest()]
            return list(zip(map(str, files), digests, strict=True))

    @contextmanager
    def unchanged(self, digests: Sequence[tuple[str, str]]) -> Iterator[Self]:
        """Yield this source for reading. Raise RunError if its files do not keep these digests.

        Equal digests afterwards are not enough, since a file may have been changed back.
        """
        with ExitStack() as stack:
            pinned = self.model_copy()
            pinned._copies = {
                file.location: stack.enter_context(file.download())
                for file, (_, digest) in zip(self.files, digests, strict=True)
                if file.needs_copy(digest)
            }
            stamps = [file.stamp() for file in pinned.files]
            try:
                yield pinned
            finally:
                # Check after an error too, because a half-written file may have caused it.
                same_bytes = pinned.digests() == list(digests)
                if not same_bytes or [file.stamp() for file in pinned.files] != stamps:
                    raise RunError(f"{self.name} changed while it was being read.")

    def option_files(self) -> list[Path]:
        """The files that a plug-in reader's options name."""
        if not (given := self.options.reader_options):
            return []
        named_by_words = named_files.files_for_bare_names(given, self._possible_readers()[0])
        return [*map(Path, named_files.files_in(given)), *named_by_words]

    def fingerprint(self) -> dict[str, Any]:
        """Everything that can change the rows, except the bytes and the arguments of `read`."""
        readers = self._possible_readers()
        options = self.options.model_dump(mode="json", exclude_none=True)
        if given := self.options.reader_options:
            digests = {str(name): digest_file(Path(name)) for name in named_files.files_in(given)}
            options["reader_options"] = named_files.replace_files(given, digests)
            options |= named_files.digests_for_bare_names(given, readers[0])
        if self.options.format in _PARTITIONED and (partitions := self.files[0].partitions):
            options["partitions"] = partitions
        if self.is_one_of_archive and not self.options.format:
            options["one_of_archive"] = True
        if self.folder is not None:
            options["folder"] = self.folder
        if self.tools:
            options["tools"] = digest_json(self.tools)
        if self.generated:
            options["generated"] = self.generated
        if self.result:
            options["query"] = {"ordered": self.result.is_ordered}
        return {
            **options,
            "aligned": self.roles,
            "compression": [file.compression for file in self.files],
            "reader_version": [_VERSION, *(reader.version for reader in readers)],
            "reader_source": plugin_source_digest(readers[0]) if readers else None,
        }

    def libraries(self) -> list[str]:
        return sorted({name for reader in self._possible_readers() for name in reader.libraries})

    def has_class_names(self) -> bool:
        return any(reader.has_class_names for reader in self._possible_readers())

    def _possible_readers(self) -> list[type[Reader]]:
        if self.roles:
            return []
        if self.result:
            return [ResultReader]
        by_task = ["text", "tsv", "conll", "fasttext"]
        names = [self.options.format] if self.options.format else by_task
        return [READERS.find(name) for name in names]


def resolve(split: Split, defaults: ReadOptions, name: str = "test") -> list[DataSource]:
    """The data sources of a split, in the order written; the files of one glob are sorted.

    The split's `name` picks the judgements of a BEIR folder.
    """
    merged = _merged_options(split, defaults)
    tools = read_tools_file(merged["tools"]) if merged["tools"] else ""
    if aligned := split.aligned():
        if split.reader_options:
            raise InputError("Line-aligned files take no `reader_options`. Remove them.")
        options = ReadOptions(encoding=merged["encoding"], empty=merged["empty"])
        return _aligned_sources(aligned, options, tools)
    if is_beir(split, defaults):
        options = ReadOptions.model_validate(merged)
        return [DataSource(locations=beir.files_of(at, name), options=options) for at in split.path]
    if folder := next(filter(beir.is_folder, split.path), None):
        raise InputError.at(folder, None, "this is a BEIR folder. Set `format: beir`.")
    groups = [group for pattern in split.path for group in _files(pattern, merged["format"])]
    locations = {location: len(group) > 1 for group in groups for location in group}
    folders = {location: _folder(location) for location in locations}
    in_folders = len(set(folders.values())) > 1 or any(map(has_wildcard_folder, split.path))
    sources = []
    for location, is_one_of_archive in locations.items():
        reader = merged["format"] or format_of(DataFile(location))
        options = ReadOptions.model_validate(merged | {"format": reader})
        folder = folders[location] if in_folders and reader in _PLAIN_TEXT else None
        sources.append(
            DataSource(
                locations=[location],
                options=options,
                folder=folder,
                is_one_of_archive=is_one_of_archive,
                tools=tools,
            )
        )
    for source in sources:
        if merged["reader_options"] and not plugin_source_digest(source._possible_readers()[0]):
            raise InputError(
                f"{source.name} has a built-in reader, which takes no `reader_options`. "
                "Remove them, or name your own reader in `format`."
            )
    return sources


def is_beir(split: Split, defaults: ReadOptions) -> bool:
    """Whether the split's paths are BEIR folders, and are for our own reader of those."""
    is_named = bool(split.path) and (split.format or defaults.format) == "beir"
    return is_named and not plugin_source_digest(READERS.find("beir"))


def query_source(split: Split, defaults: ReadOptions, name: str, result: QueryResult) -> DataSource:
    """The data source of a split that has `sql`. `name` is the split's, as in tickets.train."""
    merged = _merged_options(split, defaults)
    # The format says how cells are converted, which is the same for every database.
    options = ReadOptions(format="sqlite", **{key: merged[key] for key in QUERY_OPTIONS})
    tools = read_tools_file(options.tools) if options.tools else ""
    shown = f"{name} from ${split.url_env}"
    return DataSource(locations=[shown], options=options, result=result, tools=tools)


def _merged_options(split: Split, defaults: ReadOptions) -> dict[str, Any]:
    merged = {
        name: getattr(defaults if getattr(split, name) is None else split, name)
        for name in ReadOptions.model_fields
    }
    if split.columns and defaults.columns:
        merged["columns"] = defaults.columns | split.columns
    return merged


def _files(pattern: str, format_name: str | None) -> list[list[str]]:
    """The data files in each file that the pattern matches."""
    # A reader of the user's own may well be one for archives.
    if format_name and plugin_source_digest(READERS.find(format_name)):
        return [[found] for found in expand(pattern)]
    return [unpack(found) for found in expand(pattern)]


def _folder(location: str) -> str:
    member = member_at(location)
    return PurePosixPath(member.name if member else without_secrets(location)).parent.name


def _aligned_sources(
    aligned: dict[str, list[str]], options: ReadOptions, tools: str
) -> list[DataSource]:
    streams = [(role, patterns) for role, patterns in aligned.items() if role != "features"]
    streams += [("features", [pattern]) for pattern in aligned.get("features", [])]
    roles = [role for role, _ in streams]
    found = [_matches(patterns) for _, patterns in streams]
    for role, matches in zip(roles[1:], found[1:], strict=True):
        if len(matches) != len(found[0]):
            raise InputError(
                f"`{roles[0]}` names {_listed(found[0])} but `{role}` names {_listed(matches)}. "
                "Line-aligned files come in pairs: add the missing file, or narrow the glob."
            )
        for (values, file), (other_values, other) in zip(found[0], matches, strict=True):
            if len(values) == len(other_values) and values != other_values:
                raise InputError(
                    f"{without_secrets(file)} would be aligned with {without_secrets(other)}, "
                    "but their names differ. Rename one, or list the files in matching order."
                )
    return [
        DataSource(locations=[file for _, file in group], roles=roles, options=options, tools=tools)
        for group in zip(*found, strict=True)
    ]


def _matches(patterns: list[str]) -> list[tuple[tuple[str, ...], str]]:
    """Sorted by what the wildcards match, since "a.en" < "a.f.en" but "a.fr" > "a.f.fr"."""
    found = []
    for pattern in patterns:
        matches = sorted((wildcard_values(pattern, file), file) for file in expand(pattern))
        found += [(values, each) for values, file in matches for each in unpack(file)]
    return found


def _listed(matches: list[tuple[tuple[str, ...], str]]) -> str:
    names = [without_secrets(file) for _, file in matches[:5]]
    return f"{len(matches)} ({', '.join(names)}{', ...' if matches[5:] else ''})"
