"""A recipe becomes two deployments: its own on the CPU pool, and its GPU work on the GPU pool."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import httpx
from prefect import Flow, get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule
from prefect.exceptions import ObjectNotFound
from pydantic import ValidationError

from corpusmill.deployments import alerts, recovery
from corpusmill.deployments.pools import CPU_POOL, GPU_POOL, create_pools
from corpusmill.flows.gpu import gpu_work
from corpusmill.flows.mill import mill
from corpusmill.flows.recipe_flow import RECIPE_FOLDER
from corpusmill.flows.refusals import reporting_refusal
from corpusmill.recipe import Recipe, load_recipe
from corpusmill.utils.errors import InputError, RunError
from corpusmill.utils.urls import redact_json

# Without a pull step, a worker copies its whole working directory for every run.
_NOTHING_TO_PULL = [{"prefect.deployments.steps.set_working_directory": {"directory": "."}}]
_MAX_PARAMETER_BYTES = 500_000


def deploy(recipe: Recipe, folder: Path) -> UUID:
    """Create or replace the deployment of a recipe whose file is in `folder`."""
    schedule = _schedule(recipe)
    with _server() as client:
        # Prefect itself keeps a pause only for a schedule that has not changed.
        active = not _has_paused_schedule(client, recipe.name)
        schedules = [DeploymentScheduleCreate(schedule=schedule, active=active)] if schedule else []
        prepared = _prepare(client, recipe, folder)
        return _create(
            client,
            mill,
            work_pool_name=CPU_POOL,
            tags=[recovery.RECIPE_TAG],
            schedules=schedules,
            concurrency_limit=1,
            **prepared,
        )


def prepare(recipe: str, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """The build step of prefect.yaml: all that `deploy` does, except the recipe's deployment."""
    with _server() as client:
        return _prepare(client, load_recipe(recipe, overrides), Path(recipe).parent)


@contextmanager
def _server() -> Iterator[SyncPrefectClient]:
    with get_client(sync_client=True) as client:
        try:
            with reporting_refusal():
                yield client
        except httpx.HTTPError as error:
            cause = str(error).partition("\n")[0]
            raise RunError(
                f"Prefect at {client.api_url} did not take the deployment: {cause}. "
                "Check PREFECT_API_URL."
            ) from None


def _prepare(client: SyncPrefectClient, recipe: Recipe, folder: Path) -> dict[str, Any]:
    # Defaults are written out, or Prefect's run form may fill in those of another union member.
    form = recipe.model_dump(mode="json")
    _check_storable(form)
    create_pools(client)
    recovery.create_automations(client)
    alerts.create_alerts(client)
    environment = {
        "PREFECT_FLOWS_HEARTBEAT_FREQUENCY": str(recovery.HEARTBEAT_SECONDS),
        RECIPE_FOLDER: str(folder.absolute()),
    }
    # The suffix keeps people from mistaking this for the deployment to run.
    gpu_name = f"{recipe.name}-gpu"
    _create(
        client,
        gpu_work,
        name=gpu_name,
        work_pool_name=GPU_POOL,
        tags=[recovery.GPU_TAG],
        job_variables={"env": environment},
    )
    routing = {"gpu_deployment": f"{gpu_work.name}/{gpu_name}"}
    return {
        "name": recipe.name,
        "job_variables": {"env": environment},
        "parameters": {"recipe": form, "until": None, "force": None, **routing},
    }


def _create(client: SyncPrefectClient, flow: Flow[..., Any], **settings: Any) -> UUID:
    return client.create_deployment(
        client.create_flow(flow),
        entrypoint=f"{flow.fn.__module__}.{flow.fn.__name__}",
        description=(flow.description or "").partition("\n")[0],
        parameter_openapi_schema=flow.parameters.model_dump_for_openapi(),
        pull_steps=_NOTHING_TO_PULL,
        **settings,
    )


def _has_paused_schedule(client: SyncPrefectClient, name: str) -> bool:
    try:
        schedules = client.read_deployment_by_name(f"{mill.name}/{name}").schedules
    except ObjectNotFound:
        return False
    return bool(schedules) and not any(schedule.active for schedule in schedules)


def _schedule(recipe: Recipe) -> CronSchedule | IntervalSchedule | None:
    if (schedule := recipe.schedule) is None:
        return None
    zone = schedule.timezone
    if schedule.period:
        # A fixed start, so that deploying again does not shift the runs.
        midnight = datetime(2024, 1, 1, tzinfo=ZoneInfo(zone))
        return IntervalSchedule(interval=schedule.period, anchor_date=midnight, timezone=zone)
    try:
        return CronSchedule(cron=str(schedule.cron), timezone=zone)
    except ValidationError:
        message = "schedule.cron: Prefect cannot read this line. Use plain numbers."
        raise InputError(message) from None


def _check_storable(form: dict[str, Any]) -> None:
    if keys := list(_secret_keys(form)):
        raise InputError(
            f"{', '.join(keys)}: A URL with a user, a password or a query cannot be deployed, "
            "because Prefect shows the recipe to all who can open it. Take them out, and give "
            "the workers the credentials in their environment, as in AWS_SECRET_ACCESS_KEY or "
            "FSSPEC_FTP_PASSWORD."
        )
    if len(json.dumps(form)) > _MAX_PARAMETER_BYTES:
        raise InputError(
            "With its defaults written out, the recipe passes Prefect's limit of 500 kB. "
            "Name its files with globs, or use fewer corpora."
        )


def _secret_keys(value: Any, key: str = "") -> Iterator[str]:
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for name, inner in items:
            yield from _secret_keys(inner, f"{key}.{name}".removeprefix("."))
    elif redact_json(value, key.rpartition(".")[2]) != value:
        yield key
