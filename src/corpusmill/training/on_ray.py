"""Training on several machines with Ray Train. They share nothing but the store."""

import json
import os
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import ray
import ray.train
from ray.train.torch import TorchTrainer
from ray.util.queue import Empty, Queue

from corpusmill.executors.parallel import RAY_ADDRESS
from corpusmill.recipe.job import Job
from corpusmill.steps.finetune import FinetuneStep
from corpusmill.store import Key, link_or_copy
from corpusmill.training import launching
from corpusmill.training.spec import TrainingSpec
from corpusmill.utils.errors import InputError


def fit_on_ray(spec: TrainingSpec, report: Callable[..., None]) -> None:
    store, ranks = Job.model_validate(spec.job).store, launching.ray_ranks()
    # Where the store is, but no credentials: Ray shows a job's environment to all its users.
    place = {"CORPUSMILL_STORE": os.environ.get("CORPUSMILL_STORE") or str(store.root)}
    ray.init(os.environ[RAY_ADDRESS], runtime_env={"env_vars": place})
    has_gpus = bool(ray.cluster_resources().get("GPU"))
    ticket = uuid.uuid4().hex
    events = Queue(actor_options={"num_cpus": 0})
    trainer = TorchTrainer(
        _rank,
        train_loop_config={"spec": spec.model_dump_json(), "events": events, "ticket": ticket},
        scaling_config=ray.train.ScalingConfig(num_workers=ranks, use_gpu=has_gpus),
        run_config=ray.train.RunConfig(storage_path=str(spec.scratch / "ray")),
    )
    ended = threading.Event()

    def relay() -> None:
        while not (ended.is_set() and events.empty()):
            with suppress(Empty):
                report(**events.get(timeout=0.5))

    with ThreadPoolExecutor(1) as aside:
        relaying = aside.submit(relay)
        try:
            trainer.fit()
        finally:
            ended.set()
            relaying.result()
    export = store.open(str(store.folder(_handover(ticket))))
    for name in export.files:
        link_or_copy(export.fetch(name), spec.output / name)


def _handover(ticket: str) -> Key:
    """Under this the first rank passes the export to the driver. Nothing else keeps it from gc."""
    return Key("handover", 1, {"ticket": ticket})


def _rank(config: dict[str, Any]) -> None:
    launching.flush_denormals()
    from corpusmill.training.fitting import fit

    def report(event: str, **fields: Any) -> None:
        if launching.is_worth_reporting(event):
            config["events"].put_nowait({"event": event, **fields})

    drivers = json.loads(config["spec"])
    job = Job.model_validate(drivers["job"])
    inputs = {name: job.store.open(path) for name, path in drivers["inputs"].items()}
    with job.store.attempt("rank") as folder:
        spec = FinetuneStep(job).spec(folder, inputs)
        spec.checkpoints.mkdir(parents=True, exist_ok=True)
        try:
            fit(spec, threading.Event(), report)
        except InputError as error:
            report("fault", text=str(error))
            raise
        if ray.train.get_context().get_world_rank() == 0:
            job.store.commit(_handover(config["ticket"]), folder)
