"""A real disk of a few megabytes, which only a process of our own can see."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
from workshop import classifier_recipe, job_of, require

from corpusmill import InputError
from corpusmill.steps.order import run_until
from corpusmill.store import Key, Store
from corpusmill.store.sweep import sweep
from corpusmill.utils.errors import RunError

KEY = Key("step", 1)


def failure_of(work):
    with pytest.raises(RunError) as caught:
        work()
    return str(caught.value)


def fill(file):
    with suppress(OSError), file.open("wb", buffering=0) as stream:
        while True:
            stream.write(bytes(4096))


def on_the_small_disk(recipe):
    def fail_without_a_reason(folder):
        fill(folder / "weights")
        raise RunError("Training exited with 1.")

    def save_weights(folder):
        save_file({"weights": np.zeros(1 << 20)}, folder / "weights")

    store = Store.from_environment()
    with store.in_use():
        builds = (save_weights, fail_without_a_reason)
        predicted = [failure_of(lambda build=build: store.ensure(KEY, build)) for build in builds]
        garbage, _ = store.ensure(KEY, lambda folder: (folder / "it").write_bytes(bytes(1 << 20)))
    for spare in (0, 4096, 8192, 16384):  # So that it runs out in several places.
        fill(ballast := store.root / "ballast")
        os.truncate(ballast, ballast.stat().st_size - spare)
        with suppress(RunError), store.in_use():
            predicted.append(failure_of(lambda: run_until(job_of(recipe), "vocab")))
    fill(store.root / "more ballast")
    sweep(store.backend, lambda items: {}, dry_run=False)
    assert not garbage.path.exists()
    return predicted, list(run_until(job_of(recipe), "vocab"))


def test_a_full_disk_gives_one_clear_error_and_gc_makes_room(tmp_path):
    unshare = ["unshare", "--mount", *["--map-root-user"] * (os.getuid() != 0)]
    (disk := tmp_path / "disk").mkdir()
    mounted = [*unshare, "sh", "-c", 'mount -t tmpfs -o size=2m tmpfs "$0" && exec "$@"', disk]
    require(
        sys.platform == "linux" and subprocess.run([*mounted, "true"]).returncode == 0,
        "a small disk needs the right to a mount namespace",
    )
    done = subprocess.run(
        [*mounted, sys.executable, "-P", __file__, classifier_recipe(tmp_path)],
        env={**os.environ, "CORPUSMILL_STORE": str(disk), "PYTHONPATH": os.pathsep.join(sys.path)},
        stdout=subprocess.PIPE,
        check=True,
    )
    predicted, finished = json.loads(done.stdout)
    assert len(predicted) >= 5
    [message] = set(predicted)
    assert message.startswith(f"The disk that holds {disk} is full.")
    assert "`corpusmill gc`" in message
    assert finished == ["ingest things", "transform", "vocab"]


def test_the_trainer_s_words_count_but_not_a_corpus_s():
    def failing(error):
        def build(folder):
            raise error

        return lambda: Store.from_environment().ensure(KEY, build)

    log = "Training exited with 1. The end of its log:\nOSError: No space left on device"
    assert "is full" in failure_of(failing(RunError(log)))
    with pytest.raises(InputError):
        failing(InputError("rows.csv, line 3: 'No space left on device' is not a number."))()


if __name__ == "__main__":
    print(json.dumps(on_the_small_disk(Path(sys.argv[1]))))
