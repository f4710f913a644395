"""Training on several machines with Ray Train. The machines share only the store."""

import os
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import ray
import ray.train
from ray._private.state import state as cluster_state
from ray.train.torch import TorchTrainer
from ray.util.queue import Empty, Queue

from corpusmill.executors.parallel import RAY_ADDRESS
from corpusmill.store import Key, link_or_copy
from corpusmill.training import launching
from corpusmill.training.spec import PortableSpec, Report, TrainingSpec
from corpusmill.utils.errors import InputError
from corpusmill.utils.gpus import DEVICE, wanted_device


def fit_on_ray(spec: TrainingSpec, report: Report) -> None:
    store, ranks = spec.store, launching.ray_ranks()
    # Pass no credentials, because Ray shows a job's environment to all users of the cluster.
    variables = {"CORPUSMILL_STORE": os.environ.get("CORPUSMILL_STORE") or str(store.root)}
    ray.init(os.environ[RAY_ADDRESS], runtime_env={"env_vars": variables})
    device = _choose_device(ranks, report)
    run_id = uuid.uuid4().hex
    portable = spec.model_dump_json(include=set(PortableSpec.model_fields))
    events = Queue(actor_options={"num_cpus": 0})
    trainer = TorchTrainer(
        _train_rank,
        train_loop_config={"spec": portable, "events": events, "run_id": run_id, "device": device},
        scaling_config=ray.train.ScalingConfig(num_workers=ranks, use_gpu=device == "cuda"),
        run_config=ray.train.RunConfig(storage_path=str(spec.scratch / "ray")),
    )
    ended = threading.Event()

    def relay() -> None:
        while not (ended.is_set() and events.empty()):
            with suppress(Empty):
                report(**events.get(timeout=0.5))

    with ThreadPoolExecutor(1) as pool:
        relaying = pool.submit(relay)
        try:
            trainer.fit()
        finally:
            ended.set()
            relaying.result()
    export = store.open(_export_key(run_id).name)
    for name in export.files:
        link_or_copy(export.fetch(name), spec.output / name)


def _choose_device(ranks: int, report: Report) -> str:
    """Ray Train waits for what it asks for, and that request makes the autoscaler add nodes."""
    running, at_most = ray.cluster_resources(), None
    # No public function tells which nodes the autoscaler may add. This one fails over ray://.
    with suppress(ray.exceptions.RaySystemError):
        at_most = cluster_state.get_max_resources_from_cluster_config()
    device = launching.ray_device(running, at_most)
    if device == "cuda" and (gpus := int(running.get("GPU", 0))) < ranks:
        report("note", text=f"Waiting for GPUs: the Ray cluster has {gpus}, and needs {ranks}.")
    elif device == "cpu" and wanted_device() == "auto":
        text = f"The Ray cluster has no GPU, so its CPUs train. {DEVICE}=cuda waits for GPUs."
        report("note", text=text)
    return device


def _export_key(run_id: str) -> Key:
    """The key under which rank 0 passes the export to the driver. Later, gc deletes it."""
    return Key("handover", 1, {"ticket": run_id})


def _train_rank(config: dict[str, Any]) -> None:
    os.environ[DEVICE] = config["device"]
    launching.flush_denormals()
    from corpusmill.training.fitting import fit

    def report(event: str, **fields: Any) -> None:
        if launching.should_report(event):
            config["events"].put_nowait({"event": event, **fields})

    portable = PortableSpec.model_validate_json(config["spec"])
    store = portable.store
    with store.attempt("rank") as folder:
        artifacts = {step: store.open(name) for step, name in portable.artifacts.items()}
        spec = portable.localize(artifacts, folder)
        spec.checkpoints.mkdir(parents=True, exist_ok=True)
        try:
            fit(spec, threading.Event(), report)
        except InputError as error:
            report("error", text=str(error))
            raise
        if ray.train.get_context().get_world_rank() == 0:
            store.commit(_export_key(config["run_id"]), folder)
