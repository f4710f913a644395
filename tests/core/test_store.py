import json
import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import save_file

from corpusmill.store import Key, Store
from corpusmill.training import checkpoints
from corpusmill.utils import digests
from corpusmill.utils.databases import database_setup_lock

KEY = Key("step", 1, {"size": 3})


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


def writing(text):
    return lambda folder: (folder / "data.txt").write_text(text)


def test_a_hit_is_not_built_again_unless_forced(store):
    first, computed = store.ensure(KEY, writing("one"))
    assert computed
    assert store.ensure(KEY, writing("two")) == (first, False)
    forced, computed = store.ensure(KEY, writing("two"), force=True)
    assert computed
    assert (forced.folder / "data.txt").read_text() == "two"


@pytest.mark.parametrize("name", ["data.txt", "manifest.json"])
@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 2)])
def test_a_damaged_hit_is_rebuilt(store, name, damage):
    artifact, _ = store.ensure(KEY, writing("whole"))
    damage(artifact.folder / name)
    assert store.find(KEY) is None
    assert store.ensure(KEY, writing("whole")) == (artifact, True)
    assert store.find(KEY) == artifact


def test_a_failed_build_leaves_nothing(store):
    def fail(folder):
        (folder / "half").write_text("half")
        raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        store.ensure(KEY, fail)
    assert store.find(KEY) is None
    assert not list(store.root.rglob("half"))


def test_the_loser_of_a_commit_adopts_the_winner(store):
    with store.attempt("slow") as folder:
        writing("loser")(folder)
        winner, _ = store.ensure(KEY, writing("winner"))
        assert store.commit(KEY, folder) == winner
    assert (winner.folder / "data.txt").read_text() == "winner"


def test_many_at_once_build_once(store):
    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(lambda _: store.ensure(KEY, writing("one")), range(8)))
    assert sum(computed for _, computed in outcomes) == 1


def test_a_killed_builder_holds_no_lock_and_its_files_are_cleared(store):
    program = (
        "import os, sys, pathlib; from corpusmill.store import Key, Store\n"
        "def die(folder): (folder / 'half').touch(); os.kill(os.getpid(), 9)\n"
        "Store(pathlib.Path(sys.argv[1])).ensure(Key('step', 1, {'size': 3}), die)"
    )
    assert subprocess.run([sys.executable, "-P", "-c", program, store.root]).returncode == -9
    assert list(store.root.rglob("half"))
    assert store.ensure(KEY, writing("one"))[1]
    assert not list(store.root.rglob("half"))


def test_an_artifact_of_a_newer_format_is_left_alone(store):
    artifact, _ = store.ensure(KEY, writing("one"))
    manifest = artifact.folder / "manifest.json"
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "format": 2}))
    with pytest.raises(RuntimeError, match="Upgrade corpusmill"):
        store.ensure(KEY, writing("two"))
    assert (artifact.folder / "data.txt").read_text() == "one"


def test_a_remembered_digest_does_not_survive_a_write(tmp_path, private_home, monkeypatch):
    monkeypatch.setattr(digests, "_SETTLING_NS", -1)
    path = tmp_path / "large"
    path.write_bytes(b"a" * 200_000)
    before, status = digests.digest_file(path), path.stat()
    assert list((private_home / "digests").iterdir())
    while path.stat().st_ctime_ns == status.st_ctime_ns:
        path.write_bytes(b"b" + b"a" * 199_999)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert digests.digest_file(path) != before


def test_a_new_result_is_not_hashed_again_but_a_write_to_it_is_seen(store, monkeypatch):
    artifact, _ = store.ensure(KEY, writing("a" * 200_000))
    with monkeypatch.context() as patch:
        patch.delattr(digests, "_hash_with_snapshots")
        assert store.find(KEY)
    (artifact.folder / "data.txt").write_text("b" * 200_000)
    assert store.find(KEY) is None


def test_a_key_holds_content_and_not_paths():
    def key(*files):
        return Key("step", 1, files=files)

    earlier = key(("a", "1"), ("b", "2"), ("c", "3"))
    assert key(("x", "1"), ("y", "2"), ("z", "3")).digest == earlier.digest
    changes = key(("a", "1"), ("b", "4"), ("d", "5")).changes_since(earlier.record())
    assert changes == ["b changed", "d is new", "c is gone"]


def test_a_database_whose_creation_was_cut_short_is_begun_anew(tmp_path):
    database = tmp_path / "runs.db"
    with pytest.raises(KeyboardInterrupt), database_setup_lock(database):
        database.write_text("half")
        raise KeyboardInterrupt
    with database_setup_lock(database):
        assert not database.exists()
        database.write_text("whole")
    with pytest.raises(KeyboardInterrupt), database_setup_lock(database):
        raise KeyboardInterrupt
    with database_setup_lock(database):
        assert database.read_text() == "whole"


@pytest.mark.parametrize("umask", [0o002, 0o027, 0o077])
def test_everything_in_a_store_follows_the_umask(store, umask):
    def modes():
        paths = list(store.root.rglob("*"))
        return {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in paths}

    def save_weights(folder):
        save_file({"weight": np.zeros(2)}, folder / "model.safetensors")

    expected = {(True, 0o777 & ~umask), (False, 0o666 & ~umask)}
    before = os.umask(umask)
    try:
        artifact, _ = store.ensure(KEY, save_weights)
        with store.attempt("training") as folder, store.lock("training"):
            save_weights(folder)
            checkpoints.commit(folder, store.checkpoints(KEY), 1)
            assert modes() == expected
        (artifact.folder / "model.safetensors").chmod(0o600)  # As the first release left it.
        assert store.find(KEY) == artifact
        assert modes() == expected
    finally:
        os.umask(before)
