"""Shard work on a real Ray cluster of two nodes. One lab runs all cases: it starts slowly."""

import logging
import os
import socket
import threading
import time
from pathlib import Path

import pytest
import sentencepiece
from ray_lab import in_ray_lab
from workshop import job_of, labelled_rows, write_csv, write_recipe

from corpusmill import InputError
from corpusmill.data import shards
from corpusmill.executors import parallel
from corpusmill.steps.order import run_until
from corpusmill.utils.errors import RunError

PLUG_IN = """
import os, pathlib, time
from corpusmill.transforms import Transform

class Dawdle(Transform):
    signs: str

    def apply(self, rows, context):
        signs = pathlib.Path(self.signs)
        if (signs / "doomed").exists():
            import ray
            if ray.get_runtime_context().get_node_id() == (signs / "doomed").read_text():
                (signs / "at work").touch()
                time.sleep(600)
        return rows
"""


class NodeLog(logging.Handler):
    def __init__(self):
        super().__init__()
        self.work = {}

    def emit(self, record):
        node, work = record.args
        self.work.setdefault(work, set()).add(node)


def digests(recipe, home, *overrides):
    os.environ["CORPUSMILL_HOME"] = str(home)
    artifacts = run_until(job_of(recipe, *overrides), "vocab")
    return {name: artifact.digest() for name, artifact in artifacts.items()}


def message_of(kind, work):
    with pytest.raises(kind) as caught:
        work()
    return str(caught.value)


def scenario(cluster, folder):
    from corpusmill.executors import cluster as shipping

    shards.SHARD_ROWS = 100
    recipe, seen = folder / "recipe.yaml", {}
    address = os.environ.pop(parallel.RAY_ADDRESS)
    seen["local"] = digests(recipe, folder / "local")

    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        os.environ[parallel.RAY_ADDRESS] = f"127.0.0.1:{unused.getsockname()[1]}"
        seen["no cluster"] = message_of(RunError, lambda: digests(recipe, folder / "none"))
        seen["cached without a cluster"] = digests(recipe, folder / "local")

    os.environ[parallel.RAY_ADDRESS] = address
    shipping.logger.addHandler(log := NodeLog())
    shipping.logger.setLevel(logging.DEBUG)
    seen["cluster"] = digests(recipe, folder / "cluster")
    seen["nodes"] = {work: len(nodes) for work, nodes in log.work.items()}
    seen["bad input"] = message_of(
        InputError, lambda: digests(recipe, folder / "cluster", "vocab.columns=[source]")
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shipping, "release_of", lambda name: "0.0")
        seen["other version"] = message_of(InputError, lambda: digests(recipe, folder / "other"))

    [doomed] = cluster.worker_nodes
    (folder / "doomed").write_text(doomed.node_id)

    def kill_it_at_work():
        while not (folder / "at work").exists():
            time.sleep(0.1)
        cluster.remove_node(doomed, allow_graceful=False)

    threading.Thread(target=kill_it_at_work, daemon=True).start()
    seen["node killed"] = digests(recipe, folder / "killed")
    seen["killed at work"] = (folder / "at work").exists()
    return seen


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    rows = labelled_rows(1200)
    write_csv(
        folder / "rows.csv", [row for n, row in enumerate(rows) for _ in range(1 + (n % 3 == 0))]
    )
    (folder / "dawdling.py").write_text(PLUG_IN)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(text for text, _ in rows),
        model_prefix=str(Path(folder, "pieces")),
        vocab_size=40,
        minloglevel=2,
    )
    transforms = [
        {"dawdling:Dawdle": {"signs": str(folder)}},
        {"dedupe": {"near": 0.8}},
        {"sentencepiece": {"subword_model": "pieces.model"}},
    ]
    data = {"things": {"train": "rows.csv"}}
    checks = {"remove_overlap": "near"}
    write_recipe(
        folder, task="text-classification", data=data, transforms=transforms, checks=checks
    )
    return in_ray_lab(scenario, folder)


def test_both_nodes_do_each_kind_of_shard_work(seen):
    kinds = ["_write_rows", "survey_shard", "prepare_shard", "_keep_rows"]
    kinds += ["_measure_files", "_count_shard", "save_sketches"]
    nodes = dict(seen["nodes"])
    # The hold-out candidates fill so few shards that one node may take them all.
    assert nodes.pop("prepare_candidates") >= 1
    assert nodes == dict.fromkeys(kinds, 2)


def test_the_artifacts_have_the_digests_of_a_local_run(seen):
    assert list(seen["local"]) == ["ingest things", "transform", "vocab"]
    assert seen["cluster"] == seen["local"]


def test_killing_a_node_in_the_middle_of_a_shard_changes_no_digest(seen):
    assert seen["killed at work"]
    assert seen["node killed"] == seen["local"]


def test_a_fault_on_a_node_reads_as_it_does_here(seen):
    assert seen["bad input"].startswith("vocab.columns: the corpus 'things' has no text under")


def test_a_node_with_other_versions_is_refused(seen):
    assert "has another version of corpusmill. Install the same" in seen["other version"]


def test_only_work_needs_the_cluster(seen):
    assert "CORPUSMILL_RAY_ADDRESS: cannot join a Ray cluster at 127.0.0.1" in seen["no cluster"]
    assert seen["cached without a cluster"] == seen["local"]
