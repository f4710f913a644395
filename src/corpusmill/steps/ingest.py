"""Ingest: one corpus's files, as Parquet shards with a column per role."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from corpusmill.config.class_names import fold
from corpusmill.config.sections import SPLITS
from corpusmill.corpora.bookmarks import DecisionsChangedError
from corpusmill.corpora.converting.dates import DATE_LIBRARIES
from corpusmill.corpora.formats.beir import EMPTY_DOCUMENT, read_documents
from corpusmill.corpora.reading import read
from corpusmill.corpora.sources import DataSource
from corpusmill.data.chat_rows import CALLING_MESSAGES, WEIGHTED_MESSAGES, as_messages, common_type
from corpusmill.data.prepared import COLLECTION
from corpusmill.data.shards import RawShard, cut, digest_rows, read_shard, roles_only, write_shard
from corpusmill.executors.parallel import map_shards, run_locally_or_on_ray
from corpusmill.preprocessing.redacting import redacted_errors
from corpusmill.recipe.job import Job
from corpusmill.steps.appending import Earlier, GrowingFile, ShardCutter
from corpusmill.steps.base import Inputs, Step
from corpusmill.steps.call_counts import count_calls
from corpusmill.store import Artifact, Key, link_or_copy, write_json
from corpusmill.utils import progress
from corpusmill.utils.digests import FileWatch
from corpusmill.utils.errors import InputError

_VERSION = 3
_DOCUMENT_COUNTS = "documents.json"
_JOINED_TURNS = "messages (from prompts and responses)"
_CHAT_FORMS = {"messages", _JOINED_TURNS, "messages, tools", "source, target"}


class IngestStep(Step):
    kind = "ingest"

    def __init__(self, job: Job, corpus: str) -> None:
        super().__init__(job)
        self.corpus = corpus
        self._sources = job.parts[corpus]
        self._languages = self.recipe.data[corpus].languages
        self._group_by = self.recipe.holdout.group_by if self.recipe.holdout else None
        self._by_time = self.recipe.holdout.by_time if self.recipe.holdout else None
        self._digests: dict[str, list[list[tuple[str, str]]]] = {}
        self._option_files = FileWatch()
        self._takes_tools = "tools" in self.recipe.objective.roles.allowed

    @property
    def name(self) -> str:
        return f"ingest {self.corpus}"

    def key(self, inputs: Inputs) -> Key:
        sources = [source for split in self._sources.values() for source in split]
        # These two are kept, so that `build` can tell whether a file has changed since.
        self._option_files = FileWatch({file for each in sources for file in each.option_files()})
        self._digests = {
            split: [each.digests() for each in files] for split, files in self._sources.items()
        }
        options = {split: _options_of(files) for split, files in self._sources.items()}
        return Key(
            self.kind,
            _VERSION,
            settings={**self._read_settings(sources), "data": options},
            files=[file for split in self._digests.values() for each in split for file in each],
            libraries=self._libraries(sources),
        )

    def build(self, folder: Path, inputs: Inputs) -> None:
        report: dict[str, list[dict[str, Any]]] = {split: [] for split in self._sources}
        first_file_with: dict[str, str] = {}
        files: list[tuple[str, int, Artifact]] = []
        self._rows_read = 0
        with (
            redacted_errors(self.recipe.pipe(self.corpus)),
            progress.track(f"Reading {self.corpus}") as self._show,
        ):
            for split, sources in self._sources.items():
                for number, source in enumerate(sources):
                    shards = self._ingest_file(source, self._digests[split][number])
                    files.append((split, number, shards))
                    counts = shards.read_json("account.json")
                    if self._takes_tools and (calls := count_calls(shards, self.cached_shard)):
                        counts["tool_use"] = calls
                    report[split].append(counts)
                    if counts["rows"]:
                        roles = sorted(filter(None, [*counts["columns"], source.generated]))
                        first_file_with.setdefault(", ".join(roles), source.name)
                if not any(counts["rows"] for counts in report[split]):
                    raise _no_rows(sources, report[split])
        forms_differ = len(first_file_with) > 1
        if forms_differ and not self._are_conversations(first_file_with):
            forms = "; ".join(f"{file} has {form}" for form, file in first_file_with.items())
            raise InputError(
                f"The files of {self.corpus} give different roles: {forms}. "
                "Name the roles under `columns`, or make them separate corpora."
            )
        kind = self._common_type([shards for *_, shards in files])
        for split, number, shards in files:
            local = shards.folder
            for name, digest in shards.under("rows").items():
                path = local / name
                path = path if kind is None else self._as_messages(path, digest, kind)
                link_or_copy(path, folder / split / f"{number:06}-{Path(name).name}")
        if self.recipe.objective.roles.are_for_search:
            self._write_documents(folder)
        self._option_files.check()
        write_json(folder / "report.json", report)

    def _write_documents(self, folder: Path) -> None:
        """Store each BEIR corpus file once, under the first split that refers to it."""
        by_digest: dict[str, tuple[str, DataSource, list[tuple[str, str]]]] = {}
        for split, sources in self._sources.items():
            for source, digests in zip(sources, self._digests[split], strict=True):
                if source.is_beir:
                    by_digest.setdefault(digests[-1][1], (split, source, digests))
        accounts = []
        for number, (split, source, digests) in enumerate(by_digest.values()):
            with redacted_errors(self.recipe.pipe(self.corpus)):
                shards = self._ingest_documents(source, digests)
            accounts.append(shards.read_json("account.json"))
            for name in shards.under("rows"):
                target = folder / COLLECTION / split / f"{number:06}-{Path(name).name}"
                link_or_copy(shards.fetch(name), target)
        if accounts:
            write_json(folder / _DOCUMENT_COUNTS, accounts)

    def _ingest_documents(self, source: DataSource, digests: list[tuple[str, str]]) -> Artifact:
        names: list[str] = []

        def build(folder: Path) -> None:
            skipped: Counter[str] = Counter()
            rows_read = 0
            with source.unchanged(digests) as pinned:
                tables = read_documents(pinned.files[-1], source.options, skipped)
                for shard, rows in map_shards(self._store_shard, cut(tables)):
                    link_or_copy(shard.fetch("rows.parquet"), folder / _shard_file(len(names)))
                    names.append(shard.name)
                    rows_read += len(rows)
            write_json(folder / "account.json", {"rows": rows_read, "skipped": dict(skipped)})

        settings = {"file": source.fingerprint()}
        key = Key("ingest-documents", _VERSION, settings, files=digests[-1:], libraries=["pyarrow"])
        return self.cached_shard(key, build, names)

    def _are_conversations(self, forms: Iterable[str]) -> bool:
        is_chat = "messages" in self.recipe.objective.roles.allowed
        return is_chat and set(forms) <= _CHAT_FORMS

    def _common_type(self, files: list[Artifact]) -> pa.DataType | None:
        """The shards of one file can differ too, if only some of its rows have weights or calls."""
        if "messages" not in self.recipe.objective.roles.allowed:
            return None
        paths = (each.folder / name for each in files for name in each.under("rows"))
        return common_type(list(map(pq.read_schema, paths)))

    def _as_messages(self, shard: Path, digest: str, kind: pa.DataType) -> Path:
        def build(folder: Path) -> None:
            _write_rows(folder, as_messages(read_shard(shard), kind))

        settings = {"tools": True} if kind == CALLING_MESSAGES else {}
        key = Key("ingest-messages", _VERSION, settings, {"rows": digest}, libraries=["pyarrow"])
        return self.cached_shard(key, build).fetch("rows.parquet")

    def _read_settings(self, sources: list[DataSource]) -> dict[str, Any]:
        roles = self.recipe.objective.roles
        settings = {
            "roles": [roles.forms, roles.optional],
            "languages": self._languages.model_dump() if self._languages else None,
            "holdout": {"group_by": self._group_by},
        }
        if any(map(self._date_column, sources)):
            settings["holdout"] = {"group_by": self._group_by, "by_time": self._by_time}
        if any(source.has_class_names() for source in sources):
            labels = self.recipe.labels
            settings["labels"] = {
                "names": labels.names,
                "scores": labels.kind == "regression",
                "mapped": sorted(key for key in labels.map or () if fold(key).isdecimal()),
            }
        return settings

    def _date_column(self, source: DataSource) -> str | None:
        """Only the files that rows are held out from need dates."""
        if not (self._by_time and self.recipe.held_out_fractions(self.corpus)):
            return None
        train = self._sources["train"]
        return self._by_time if any(source.locations == s.locations for s in train) else None

    def _libraries(self, sources: list[DataSource]) -> list[str]:
        # Its Unicode tables decide where the words of a text with character spans end.
        splitting = ["regex"] if "spans" in self.recipe.objective.roles.in_files else []
        dates = DATE_LIBRARIES if any(map(self._date_column, sources)) else ()
        readers = (name for each in sources for name in each.libraries())
        return ["pyarrow", *splitting, *dates, *readers]

    def _ingest_file(self, source: DataSource, digests: list[tuple[str, str]]) -> Artifact:
        shards: list[str] = []
        growing: GrowingFile | None = None

        def build(folder: Path) -> None:
            nonlocal growing
            with source.unchanged(digests) as pinned:
                growing = GrowingFile(self.job.store, key, pinned)
                earlier = None if self.forced else growing.earlier()
                try:
                    shards.extend(self._write_shards(pinned, folder, growing, earlier))
                except DecisionsChangedError:
                    shards.extend(self._write_shards(pinned, folder, growing, None))
            self._option_files.check()

        settings = {**self._read_settings([source]), "file": source.fingerprint()}
        libraries = self._libraries([source])
        key = Key("ingest-file", _VERSION, settings, files=digests, libraries=libraries)
        artifact = self.cached_shard(key, build, shards)
        if growing:
            growing.remember(artifact)
        return artifact

    def _write_shards(
        self, source: DataSource, folder: Path, growing: GrowingFile, earlier: Earlier | None
    ) -> list[str]:
        """Read one source into shards, and return the names of their sub-artifacts."""
        cutter = ShardCutter(earlier.point if earlier else None)
        skipped: Counter[str] = Counter()
        changed: Counter[str] = Counter()
        tables = read(
            source,
            self.recipe.objective.roles,
            skipped,
            languages=self._languages,
            group_by=self._group_by,
            by_time=self._date_column(source),
            labels=self.recipe.labels,
            changed=changed,
            bookmarks=cutter.bookmarks,
        )
        columns = []
        names = list(earlier.point.shards) if earlier else []
        for shard, rows in map_shards(self._store_shard, cutter.shards(tables)):
            link_or_copy(shard.fetch("rows.parquet"), folder / _shard_file(len(names)))
            names.append(shard.name)
            columns = list(map(_described, roles_only(rows).schema))
            self._rows_read += len(rows)
            self._show(self._rows_read, "rows")
        if earlier:
            local = earlier.artifact.folder
            for name in map(_shard_file, range(len(earlier.point.shards))):
                link_or_copy(local / name, folder / name)
        growing.save(cutter.resume_point(names), folder)
        account = {
            "rows": cutter.rows,
            "columns": sorted(columns),
            "skipped": dict(sorted(skipped.items())),
        }
        if changed:
            account["changed"] = dict(sorted(changed.items()))
        write_json(folder / "account.json", account)
        return names

    def _store_shard(self, rows: pa.Table) -> tuple[Artifact, pa.Table]:
        key = Key(
            "ingest-shard", _VERSION, inputs={"rows": digest_rows(rows)}, libraries=["pyarrow"]
        )
        return self.cached_shard(
            key, lambda folder: run_locally_or_on_ray(_write_rows, folder, rows)
        ), rows


def ingested_shards(
    corpus: str, ingested: Artifact, passes: Sequence[Artifact] = ()
) -> Iterator[RawShard]:
    """The shards of an ingest step's result. `passes` are the results of the corpus's passes."""
    for split in SPLITS:
        for name, digest in ingested.under(split).items():
            origin = split, int(Path(name).name.split("-")[0])
            own = tuple(each for each in passes if name in each.files)
            yield RawShard(corpus, origin, ingested, name, digest, own)


def empty_documents(ingested: Artifact) -> int:
    """How many documents of a corpus's BEIR files were left out for having no text."""
    accounts = ingested.read_json(_DOCUMENT_COUNTS) if _DOCUMENT_COUNTS in ingested.files else []
    return sum(each["skipped"].get(EMPTY_DOCUMENT, 0) for each in accounts)


def _shard_file(number: int) -> str:
    return f"rows/{number:06}.parquet"


def _described(column: pa.Field) -> str:
    return _JOINED_TURNS if column.type == WEIGHTED_MESSAGES else str(column.name)


def _write_rows(folder: Path, rows: pa.Table) -> None:
    write_shard(rows, folder / "rows.parquet")


def _options_of(sources: list[DataSource]) -> dict[str, Any]:
    """A split's reader options: once if its files agree, so that `plan` can name a change."""
    fingerprints = [source.fingerprint() for source in sources]
    if all(fingerprint == fingerprints[0] for fingerprint in fingerprints):
        return {**fingerprints[0], "files": len(fingerprints)}
    return {"files": len(fingerprints), "options": fingerprints}


def _no_rows(sources: list[DataSource], per_file: list[dict[str, Any]]) -> InputError:
    skipped = sum((Counter(counts["skipped"]) for counts in per_file), Counter[str]())
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in skipped.items())
    return InputError.at(
        sources[0].name + (f" and {len(sources) - 1} more" if len(sources) > 1 else ""),
        None,
        f"There are no rows to read{f' (skipped: {reasons})' if reasons else ''}. "
        "Check the file, and `columns`.",
    )
