"""A store that has seen an earlier version of a file gives the same bytes as an empty one."""

import gzip
import json
import os
import random
import shutil
from collections import Counter
from itertools import count

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from workshop import job_of, write_recipe

from corpusmill import InputError
from corpusmill.corpora import reader
from corpusmill.corpora.formats import json as json_format
from corpusmill.corpora.formats.tables import grid_rows
from corpusmill.corpora.opening import lines
from corpusmill.data import shards
from corpusmill.steps import appending, gc_history, word_sums
from corpusmill.steps.ingest import IngestStep
from corpusmill.steps.order import run_until
from corpusmill.store import Store, users
from corpusmill.store.sweep import sweep
from corpusmill.utils import digests
from corpusmill.vocab import summing
from corpusmill.vocab.counting import COUNTS

BATCH = 12
WORDS = ["card", "lost", "Überweisung", "\ufeffmark", "fee", "日本", "pin", "a\rb", "why", "late"]


@pytest.fixture(autouse=True)
def work(monkeypatch):
    """Makes batches and shards tiny, and counts the shards cut and the sums made from scratch."""
    monkeypatch.setattr(shards, "SHARD_ROWS", 25)
    monkeypatch.setattr(lines, "_BLOCK_CHARACTERS", 200)
    monkeypatch.setattr(lines, "_SKIPPED_BYTES", 300)
    monkeypatch.setattr(appending, "_HEAD_BYTES", 20)
    monkeypatch.setattr(digests, "_MIN_CACHED_BYTES", 1500)
    monkeypatch.setattr(digests, "_BLOCK_BYTES", 256)
    monkeypatch.setattr(digests, "_SNAPSHOT_BYTES", 512)
    monkeypatch.setattr(summing, "_CHUNK_WORDS", 30)
    monkeypatch.setattr(reader.chunks, "__defaults__", (BATCH,))
    for module in (grid_rows, json_format):
        monkeypatch.setattr(module, "RECORDS_IN_A_BATCH", BATCH)
    done = Counter()

    def counted(owner, name):
        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a: done.update([name]) or function(*a))

    counted(IngestStep, "_store_shard")
    counted(word_sums, "sum_counts")
    return done


def sentence(draw):
    return " ".join([*draw.choices(WORDS[:7], k=draw.randint(1, 4)), f"n{draw.randrange(150)}"])


def plain_line(draw):
    return draw.choices([sentence(draw), "", " ", " ".join(WORDS)], [20, 1, 1, 1])[0]


def csv_line(draw):
    text = sentence(draw)
    usual = f"{text},{draw.choice('abc')},1"
    odd = ["", ",,", f'"{text}\n\nmore, ""so""",a,1', ",b,1", "text,label,size", f"{text},a,"]
    return draw.choice(odd) if draw.random() < 0.2 else usual


def tsv_line(draw):
    return f"{sentence(draw)}\t{draw.choice('abc')}" if draw.random() < 0.9 else ""


def json_line(draw):
    record = {"text": sentence(draw), "label": draw.choice(["a", "b", "c", "c", ""])}
    return json.dumps(record, ensure_ascii=False) if draw.random() < 0.9 else ""


# The task, the file names, the header, a line, and lines that may change how the others are read.
FORMATS = {
    "aligned": ("seq2seq", ["source.txt", "target.txt"], [], plain_line, ["", "x" * 500]),
    "text": ("causal-lm", ["rows.txt"], [], plain_line, ["", "x" * 500]),
    "gzip": ("causal-lm", ["rows.txt.gz"], [], plain_line, [""]),
    "csv": (
        *("text-classification", ["rows.csv"], ["A title", "text,label,size"], csv_line),
        ["Total,,", "Total,,7", ",,\n" * 30, "many,\"['a', 'b']\",1", '"open,a,1', "x,a,1,extra"],
    ),
    "tsv": (
        *("text-classification", ["rows.tsv"], ["text\tlabel"], tsv_line),
        ['"say ""hi"""\ta', '"two\nlines"\tb', 'a 5" nail\ta', "Total\t"],
    ),
    "jsonl": (
        *("text-classification", ["rows.jsonl"], [], json_line),
        ['{"text": "x", "label": ["a", "b"]}', '{"text": "x", "text_pair": "y", "label": "a"}'],
    ),
}


class Corpus:
    def __init__(self, folder, kind, seed):
        task, names, header, self.line, self.surprises = FORMATS[kind]
        self.draw = random.Random(f"{kind} {seed}")
        self.files = [folder / name for name in names]
        self.newline = self.draw.choice(["\n", "\r\n"])
        train = dict(zip(("source", "target"), names, strict=True)) if names[1:] else names[0]
        self.recipe = write_recipe(
            folder, task=task, data={"things": {"train": train}}, transforms=["dedupe"]
        )
        start = self.draw.choice(["", "\ufeff"]) + "".join(f"{line}\n" for line in header)
        for file in self.files:
            self.write(file, start)

    def write(self, file, text):
        content = text.replace("\n", self.newline).encode()
        with file.open("ab") as stream:
            stream.write(gzip.compress(content) if file.suffix == ".gz" else content)

    def append(self, size, surprises=0, end="\n"):
        places = self.draw.choices([0, size - 1, self.draw.randrange(size)], k=surprises)
        for file in self.files:
            new = [self.line(self.draw) for _ in range(size)]
            for place in places:
                new[place] = self.draw.choice(self.surprises)
            self.write(file, "\n".join(new) + end)

    def edit(self):
        file = self.draw.choice(self.files)
        if file.suffix != ".gz":
            content = file.read_bytes()
            place = content.index(b"n", self.draw.randrange(100, len(content) // 2))
            file.write_bytes(content[:place] + b"m" + content[place + 1 :])


@pytest.fixture
def results(tmp_path, monkeypatch):
    """The digests of all that a run writes, or its error, with the used or an empty store."""
    numbers = count()

    def run(corpus, until, *, fresh=False):
        monkeypatch.setenv(
            "CORPUSMILL_STORE", str(tmp_path / f"{next(numbers) if fresh else 'used'}")
        )
        try:
            artifacts = run_until(job_of(corpus.recipe), until)
        except InputError as error:
            return str(error)
        return {name: artifact.files for name, artifact in artifacts.items()}

    return run


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", FORMATS)
def test_any_change_is_ingested_as_by_a_fresh_run(tmp_path, monkeypatch, results, kind, seed):
    corpus = Corpus(tmp_path, kind, seed)
    draw = corpus.draw
    if seed % 3 == 2:  # Shards then end at their size in bytes.
        monkeypatch.setattr(shards, "_SHARD_BYTES", 700)
    corpus.append(100)
    results(corpus, "ingest")
    for _ in range(6):
        before = [file.read_bytes() for file in corpus.files]
        if draw.random() < 0.15:
            corpus.edit()
        surprises, end = draw.choice([0, 0, 1]), draw.choice(["\n", "\n", "", "\n\n\n"])
        corpus.append(draw.choice([1, 5, 40]), surprises, end)
        expected = results(corpus, "ingest", fresh=True)
        assert results(corpus, "ingest") == expected
        if isinstance(expected, str):
            for file, content in zip(corpus.files, before, strict=True):
                file.write_bytes(content + b"\n" * (file.suffix != ".gz"))


@pytest.mark.parametrize("kind", ["aligned", "text", "csv", "jsonl"])
def test_a_file_that_ends_at_any_byte_is_read_as_by_a_fresh_run(tmp_path, results, kind):
    """It may be cut inside a CRLF, a character or a quoted cell, and may shrink again."""
    corpus = Corpus(tmp_path, kind, 0)
    corpus.newline = "\r\n"
    corpus.append(110)
    file = corpus.files[0]
    start = file.stat().st_size
    results(corpus, "ingest")
    corpus.append(40)
    whole = file.read_bytes()
    inside = [whole.find(mark, start) + 1 for mark in (b"\r\n", "Ü".encode(), b'"')]
    for size in [*sorted(filter(None, inside)), len(whole) - 1, len(whole), start - 99, len(whole)]:
        file.write_bytes(whole[:size])
        assert results(corpus, "ingest") == results(corpus, "ingest", fresh=True)


def test_an_edit_is_seen_beside_an_append_and_under_the_old_size_and_time(tmp_path, results):
    corpus = Corpus(tmp_path, "text", 0)
    corpus.append(100)
    results(corpus, "ingest")
    for appended in (0, 5):
        before = corpus.files[0].stat()
        corpus.edit()
        if appended:
            corpus.append(appended)
        os.utime(corpus.files[0], ns=(before.st_atime_ns, before.st_mtime_ns))
        assert results(corpus, "ingest") == results(corpus, "ingest", fresh=True)


def test_rows_that_were_read_with_other_options_are_not_kept(tmp_path, results):
    corpus = Corpus(tmp_path, "csv", 0)
    corpus.append(100)
    results(corpus, "ingest")
    corpus.append(5)
    data = {"things": {"train": "rows.csv", "columns": {"text": "text", "label": "size"}}}
    corpus.recipe = write_recipe(tmp_path, task="text-classification", data=data)
    assert results(corpus, "ingest") == results(corpus, "ingest", fresh=True)


def test_an_append_stays_cheap_after_a_failed_run_and_gc(tmp_path, monkeypatch, results, work):
    corpus = Corpus(tmp_path, "text", 0)
    corpus.append(200)
    results(corpus, "vocab")
    corpus.append(30)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(appending.GrowingFile, "save", lambda *_: 1 / 0)
        results(corpus, "vocab")
    monkeypatch.setattr(users, "GRACE_SECONDS", 0)
    store = Store.from_environment()
    last = {request.artifact for request in gc_history.read_requests(store)}

    def last_runs(items):
        return {"last runs": [item for item in items if item.name in last]}

    assert sweep(store.backend, last_runs, dry_run=False).freed
    expected = results(corpus, "vocab", fresh=True)
    work.clear()
    assert results(corpus, "vocab") == expected
    assert work["_store_shard"] <= 4 and not work["sum_counts"]


@pytest.mark.parametrize("lost", ["ingest-file", "count"])
def test_an_append_does_without_results_that_were_deleted(tmp_path, results, lost):
    corpus = Corpus(tmp_path, "text", 0)
    corpus.append(110)
    results(corpus, "vocab")
    shutil.rmtree(tmp_path / "used" / "artifacts" / lost)
    corpus.append(5)
    assert results(corpus, "vocab") == results(corpus, "vocab", fresh=True)


@given(*[st.lists(st.sampled_from([*WORDS, "z", "é", "\U0001f600"]), max_size=150)] * 3)
def test_a_corrected_sum_is_the_sum_of_the_new_counts(kept, gone, added):
    def ordered(words):
        counts = sorted(Counter(words).items(), key=lambda pair: (-pair[1], pair[0]))
        return [{"token": token, "count": number} for token, number in counts]

    before = pa.Table.from_pylist(ordered(kept + gone), COUNTS)
    difference = Counter(added)
    difference.subtract(gone)
    change = pa.table([list(difference), list(difference.values())], schema=COUNTS)
    chunks = [before.slice(start, 3) for start in range(0, len(before), 3)]
    after = pa.concat_tables(summing.corrected(lambda: chunks, change))
    assert after.to_pylist() == ordered(kept + added)


@pytest.mark.parametrize("kind", FORMATS)
def test_an_append_reads_only_the_end_and_an_edit_all(tmp_path, results, work, kind):
    corpus = Corpus(tmp_path, kind, 0)
    corpus.append(400)
    results(corpus, "ingest")
    first = work.pop("_store_shard")
    for _ in range(2):
        corpus.append(5)
        results(corpus, "ingest")
        assert work.pop("_store_shard") <= 4 < first / 2
    if kind != "gzip":
        corpus.edit()
        results(corpus, "ingest")
        assert work["_store_shard"] >= first


@pytest.mark.parametrize(
    ("kind", "early", "late"),
    [
        ("tsv", '"wrapped"\ta\na 5" nail\ta\n', '"two\nlines"\tb\n'),
        ("jsonl", "", '{"text": "x", "text_pair": "y", "label": "a"}\n'),
        ("csv", "many,\"['a', 'b']\",1\n", "plain,a,1\n"),
    ],
)
def test_lines_that_change_how_distant_ones_are_read(tmp_path, results, kind, early, late):
    corpus = Corpus(tmp_path, kind, 0)
    corpus.append(60)
    corpus.write(corpus.files[0], early)
    corpus.append(120)
    assert isinstance(results(corpus, "ingest"), dict)
    corpus.write(corpus.files[0], late)
    expected = results(corpus, "ingest", fresh=True)
    assert isinstance(expected, dict)
    assert results(corpus, "ingest") == expected


@pytest.mark.parametrize("kind", ["aligned", "csv"])
def test_later_steps_match_a_fresh_run_and_correct_their_sums(tmp_path, results, work, kind):
    corpus = Corpus(tmp_path, kind, 1)
    corpus.append(200)
    results(corpus, "vocab")
    for change in (lambda: corpus.append(10), corpus.edit, lambda: corpus.append(30)):
        change()
        expected = results(corpus, "vocab", fresh=True)
        work.clear()
        assert results(corpus, "vocab") == expected
        assert not work["sum_counts"]
    assert work["_store_shard"] <= 4
