"""The two work pools."""

from contextlib import suppress

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.exceptions import ObjectAlreadyExists
from prefect.workers.process import ProcessWorker

CPU_POOL = "corpusmill-cpu"
GPU_POOL = "corpusmill-gpu"

_DESCRIPTIONS = {
    CPU_POOL: "Prepares data, and registers models.",
    GPU_POOL: "Trains and scores models. Give each worker one GPU and `--limit 1`.",
}


def create_pools(client: SyncPrefectClient) -> None:
    """A pool that exists keeps its type and its template."""
    template = ProcessWorker.get_default_base_job_template()
    for name, description in _DESCRIPTIONS.items():
        pool = WorkPoolCreate(
            name=name, type="process", description=description, base_job_template=template
        )
        with suppress(ObjectAlreadyExists):
            client.create_work_pool(pool)
