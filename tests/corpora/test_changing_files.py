"""A file that is changed and changed back while it is parsed leaves no wrong rows in the cache."""

import sys
import threading
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pyarrow.parquet as pq
import pytest
from workshop import job_of, write_recipe

from corpusmill.steps.order import run_until
from corpusmill.utils.errors import RunError

READER = """
import os
from pathlib import Path

from corpusmill.corpora import RecordReader

class Disturbed(RecordReader):
    def records(self):
        if os.environ.get("DISTURB"):
            file = Path(os.environ["DISTURB"])
            before = file.stat()
            file.write_text("wrong\\n")
        rows = [(number, {"text": line}) for number, line in self.lines()]
        if os.environ.get("DISTURB"):
            file.write_text("right\\n")
            os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
        return iter(rows)
"""


@pytest.fixture(params=["disk", "web"])
def location(request, tmp_path):
    (tmp_path / "rows.txt").write_text("right\n")
    (tmp_path / "disturbed.py").write_text(READER)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        web = f"http://127.0.0.1:{server.server_port}/"
        yield (web if request.param == "web" else "") + "rows.txt"
        server.shutdown()
    sys.modules.pop("disturbed", None)


def test_the_rows_under_a_digest_are_those_of_its_bytes(location, tmp_path, monkeypatch):
    data = {"rows": {"train": location, "format": "disturbed:Disturbed"}}
    job = job_of(write_recipe(tmp_path, task="causal-lm", data=data))
    with monkeypatch.context() as patch, suppress(RunError):
        patch.setenv("DISTURB", str(tmp_path / "rows.txt"))
        run_until(job, "ingest")
    ingested = run_until(job, "ingest")["ingest rows"]
    [shard] = ingested.under("train")
    assert pq.read_table(ingested.fetch(shard))["text"].to_pylist() == ["right"]
