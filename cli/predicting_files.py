"""`predict` with a file to read or to write. A table comes back with the answer's columns."""

import io
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import groupby
from pathlib import Path
from typing import IO, Any, cast

from corpusmill.api.history.models import NamedModel, open_model
from corpusmill.api.tables import layout
from corpusmill.api.tables.output_file import refuse_input_as_output, replacing, writer_for
from corpusmill.api.tables.predicting import Survey, Written, survey, write_with_answers
from corpusmill.api.tables.rows import Rows, TableRows
from corpusmill.api.tables.search_columns import type_by_name
from corpusmill.api.tables.writers import CsvWriter, JsonLinesWriter, TsvWriter, Writer
from corpusmill.cli.input_lines import Lines, read_lines
from corpusmill.cli.predicting import print_answers, say_origin
from corpusmill.cli.terminal import print_json, printable, say
from corpusmill.corpora.opening import beir
from corpusmill.corpora.opening.archives import member_at
from corpusmill.corpora.opening.files import DataFile
from corpusmill.corpora.reader import Values, chunks, format_of
from corpusmill.corpora.sources import DataSource
from corpusmill.evaluation.user_file import ModelFileReader, UserFile
from corpusmill.inference.inputs import InputShape
from corpusmill.inference.predictor import Predictor
from corpusmill.report.content import counted
from corpusmill.utils import progress
from corpusmill.utils.errors import InputError

_COUNTS = {"empty": "empty", "abstained": "too unsure to answer", "truncated": "truncated"}


def predict_file(
    model_name: str,
    file: UserFile,
    output: Path | None,
    as_json: bool,
    probabilities: bool,
    runtime: str | None = None,
    input_type: str | None = None,
) -> None:
    """An empty `file.location` stands for standard input."""
    _refuse_options_without_file(file)
    writer = writer_for(output) if output else None
    model = open_model(model_name, runtime)
    predictor = model.predictor
    corpus = predictor.corpus_for(file.corpus)
    if probabilities:
        predictor.add_probabilities()
    if predictor.config.gives_vectors:
        _check_for_vectors(file, output)
        if not input_type and (input_type := type_by_name(file)):
            say(f"By the file's name in BEIR, each text is a {input_type}. See --input-type.")
    predictor.set_input_type(input_type)
    reader = ModelFileReader(predictor.config, model.recipe, corpus)
    lines = _as_lines(file, reader, predictor, is_printed=not output) if file.location else None
    if file.location and lines is None:
        table = TableRows(predictor, reader, file)
        if predictor.objective.roles.are_for_search:
            say(f"Reading {table.describe_inputs()}.")
        writer = writer or _printing_writer(table.sources[0], as_json)
        with opened_output(output, table.sources) as stream:
            found = survey(table, writer)
            written = write_with_answers(predictor, corpus, table, found, writer, stream)
        _report(written, table.left_out, output, as_json, predictor)
    elif writer:
        # Lines may come from a pipe, so they are read only once.
        rows, found = _line_rows(lines, predictor.shape), Survey(predictor.shape.usual)
        with opened_output(output, lines) as stream:
            written = write_with_answers(predictor, corpus, rows, found, writer, stream)
        _report(written, Counter(), output, as_json, predictor)
    else:
        print_answers(predictor, lines, corpus, as_json or probabilities)


def input_rows(
    model: NamedModel, file: UserFile, corpus: str, *, with_other_keys: bool = False
) -> Iterable[Rows]:
    """The rows that `predict` would answer, for one pass. An empty location is standard input."""
    _refuse_options_without_file(file)
    predictor = model.predictor
    if predictor.config.gives_vectors:
        predictor.set_input_type("query")  # The inputs that a model trained on are its queries.
    reader = ModelFileReader(predictor.config, model.recipe, corpus)
    # Only as a table does a JSON Lines file keep the keys that are no input.
    is_printed = not (with_other_keys and file.location.lower().endswith(".jsonl"))
    lines = _as_lines(file, reader, predictor, is_printed=is_printed) if file.location else None
    if file.location and lines is None:
        return TableRows(predictor, reader, file)
    return _line_rows(lines, predictor.shape)


def _check_for_vectors(file: UserFile, output: Path | None) -> None:
    if output and output.suffix.lower() == ".xlsx":
        problem = "a worksheet's cell may not hold a whole vector. Write .parquet instead."
        raise InputError.at(output, None, problem)
    # Its rows are the judged pairs, so an index of them would lack most documents.
    if file.location and (file.options.get("format") == "beir" or beir.is_folder(file.location)):
        problem = "this is BEIR data. Give the file to embed: its corpus.jsonl or queries.jsonl."
        raise InputError.at(file.location, None, problem)


def _refuse_options_without_file(file: UserFile) -> None:
    if not file.location and any(file.options.values()):
        raise InputError("--column, --encoding and --set need a FILE. Standard input is lines.")


def _as_lines(
    file: UserFile, reader: ModelFileReader, predictor: Predictor, *, is_printed: bool
) -> Lines:
    """The file's lines if each is an input, or None if it is a table."""
    path, options = Path(file.location), {key: v for key, v in file.options.items() if v != {}}
    if options.get("format") == "text" and set(options) <= {"format", "encoding"}:
        return reader.sources(file, options)
    if set(options) - {"encoding"}:
        return None
    if _is_pipe_or_typo(path):
        return path
    sources = reader.sources(file, options)
    first, shape = sources[0], predictor.shape
    is_packed = first.files[0].compression or member_at(first.locations[0])
    is_plain_file = path.is_file() and not options and not is_packed
    names = [*predictor.objective.roles.in_files, *shape.keys, *reader.named_columns()]
    if all(source.options.format in (None, "text") for source in sources):
        if layout.has_header(first, names):
            return None
        return path if is_plain_file else sources
    if not (is_plain_file and is_printed):
        return None
    if first.files[0].extension == "jsonl" and layout.is_keyed_by_role(first, shape):
        return path
    if first.options.format in ("csv", "tsv") and layout.has_bare_inputs(first, shape, names):
        say(f"No header names a column of the model, so each line of {path} is an input.")
        return path
    return None


def _is_pipe_or_typo(path: Path) -> bool:
    """Also for a text that was given in place of a file, which `read_lines` has a hint for."""
    try:
        if path.exists():
            return not (path.is_file() or path.is_dir())
    except OSError:
        return True
    is_pattern_or_url = any(mark in str(path) for mark in ("*", "[", ":/"))
    return not is_pattern_or_url and format_of(DataFile(str(path))) is None


def _line_rows(lines: Lines, shape: InputShape) -> Iterator[Rows]:
    by_file = groupby(read_lines(lines, shape), lambda line: line.file)
    for batch in (batch for _, of_file in by_file for batch in chunks(of_file)):
        columns: dict[str, Values] = {
            role: [line.given.get(role) for line in batch] for role in shape.usual
        }
        numbers, inputs = [line.number for line in batch], [line.record or None for line in batch]
        yield Rows(batch[0].file, numbers, columns, inputs)


def _printing_writer(source: DataSource, as_json: bool) -> type[Writer]:
    if as_json or source.options.format in ("json", "jsonl", "squad"):
        return JsonLinesWriter
    return TsvWriter if source.options.format in ("tsv", None) else CsvWriter


class _Terminal(io.RawIOBase):
    """Standard output, on which no text of a data file can control the terminal."""

    def write(self, data: Any) -> int:
        sys.stdout.write(printable(data.decode()))
        sys.stdout.flush()
        return len(data)


def opened_output(output: Path | None, inputs: Lines) -> AbstractContextManager[IO[bytes]]:
    if output is None:
        if not sys.stdout.isatty():
            return nullcontext(sys.stdout.buffer)
        progress.show_with(progress.log_lines)  # A bar would be drawn over the rows.
        return nullcontext(cast(IO[bytes], _Terminal()))
    if inputs is None or isinstance(inputs, Path):
        refuse_input_as_output(output, [str(inputs or "/dev/stdin")])
    else:
        refuse_input_as_output(output, (each for source in inputs for each in source.locations))
    return replacing(output)


def say_what_changed(left_out: Counter[str], changed_cells: Counter[str]) -> None:
    for reason, count in left_out.items():
        say(f"Left out as no row of the table: {reason} ({count:,}).")
    for what, count in changed_cells.items():
        say(f"Cells {what} ({count:,}).", "Warning: ", "bold yellow")


def _report(
    written: Written,
    left_out: Counter[str],
    output: Path | None,
    as_json: bool,
    predictor: Predictor,
) -> None:
    for name, column in written.columns.items():
        if name != column:
            say(f"The table has a column '{name}' already, so the answer's is '{column}'.")
    say_what_changed(left_out, written.changed)
    counts = {key: written.counts[key] for key in _COUNTS}
    remarks = [f"{count:,} {_COUNTS[key]}" for key, count in counts.items() if count]
    summary = f"Wrote {counted(written.row_count, 'row')}" + (f" to {output}" if output else "")
    say(f"{summary}: {', '.join(remarks)}." if remarks else f"{summary}.")
    say_origin(predictor)
    if output and as_json:
        done = {"output": str(output), "rows": written.row_count, **counts, **predictor.origin}
        print_json(done | {"columns": written.columns, "left_out": dict(left_out)})
