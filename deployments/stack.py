"""`corpusmill up`: Prefect, MLflow and workers on this machine's loopback."""

import logging
import os
import socket
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import NoReturn

from prefect import get_client

from corpusmill.deployments.alerts import reporting_lost_runs
from corpusmill.deployments.pools import CPU_POOL, GPU_POOL, create_pools
from corpusmill.deployments.recovery import create_automations, requeue_unfinished
from corpusmill.flows.embedded import own_prefect_environment, prefect_home, ui_of, using_stack
from corpusmill.flows.services import Service
from corpusmill.tasks.abandoned import close_for_stack
from corpusmill.utils.databases import database_setup_lock
from corpusmill.utils.environment import home
from corpusmill.utils.errors import InputError, RunError
from corpusmill.utils.gpus import query_driver, visible_gpus
from corpusmill.utils.login import stack_login
from corpusmill.utils.loopback import HOST, Addresses, lock_stack, no_proxy, plain_address
from corpusmill.utils.urls import is_url

logger = logging.getLogger(__name__)


def up(prefect_port: int, mlflow_port: int, ready: Callable[[Addresses], object]) -> NoReturn:
    """Run the stack until an exception, such as KeyboardInterrupt. Port 0 is any free port."""
    if _names_another("PREFECT_API_URL", prefect_port):
        raise InputError(
            "PREFECT_API_URL names another server, and `up` starts its own. Unset it, or serve "
            "that server's pools with `prefect worker start --pool NAME`."
        )
    with ExitStack() as stack:
        announce = stack.enter_context(lock_stack())
        prefect = stack.enter_context(_listen(prefect_port, "--prefect-port"))
        mlflow = None
        if not _names_another("MLFLOW_TRACKING_URI", mlflow_port):
            mlflow = stack.enter_context(_listen(mlflow_port, "--mlflow-port"))
        addresses = Addresses(_address(prefect), _address(mlflow) if mlflow else None)
        servers = _start_servers(stack, prefect, mlflow)
        stack.enter_context(using_stack(addresses.prefect))
        stack.enter_context(reporting_lost_runs())
        with get_client(sync_client=True) as client:
            create_pools(client)
            create_automations(client)
            requeue_unfinished(client)
        stack.callback(_requeue, servers[0])
        announce(addresses)
        close_for_stack()
        workers = [stack.enter_context(worker) for worker in _workers(addresses)]
        ready(addresses)
        while True:
            for service in (*servers, *workers):
                service.keep_running()
            time.sleep(1)


def gpus() -> list[str]:
    return visible_gpus(query_driver())


def _names_another(variable: str, port: int) -> bool:
    """Whether the environment variable points to a server other than ours on `port`."""
    return plain_address(os.environ.get(variable, "")) not in ("", f"http://{HOST}:{port}")


def _listen(port: int, option: str) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
        raise RunError(f"Cannot use port {port}: {cause}. Choose another with {option}.") from None


def _address(listener: socket.socket) -> str:
    return f"http://{HOST}:{listener.getsockname()[1]}"


def _environment(settings: Mapping[str, str]) -> dict[str, str]:
    """Our processes have another working directory, so paths are made absolute."""
    paths = {"CORPUSMILL_HOME": str(home())}
    if (store := os.environ.get("CORPUSMILL_STORE")) and not is_url(store):
        paths["CORPUSMILL_STORE"] = str(Path(store).expanduser().absolute())
    return {**own_prefect_environment(), **no_proxy(), **paths, **settings}


def _start_servers(
    stack: ExitStack, prefect: socket.socket, mlflow: socket.socket | None
) -> list[Service]:
    settings = {
        "PREFECT_SERVER_API_AUTH_STRING": stack_login().auth_string,
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": _address(prefect),
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(prefect_home() / "ui"),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_SERVER_DEPLOYMENTS_CONCURRENCY_SLOT_WAIT_SECONDS": "10",
    }
    environment = _environment(settings)
    wanted = [
        ("prefect-server", "corpusmill.flows.server", prefect, "/api/health"),
        ("mlflow-server", "corpusmill.tracking.server", mlflow, "/health"),
    ]
    with database_setup_lock(prefect_home() / "prefect.db"):
        servers = {
            _address(listener) + health: stack.enter_context(
                Service(name, module, environment=environment, listener=listener)
            )
            for name, module, listener, health in wanted
            if listener
        }
        for url, server in servers.items():
            server.wait_until_ready(url)
    return list(servers.values())


def _requeue(server: Service) -> None:
    if not server.has_ended():
        with get_client(sync_client=True) as client:
            if count := requeue_unfinished(client):
                logger.info("Runs that go on at the next `corpusmill up`: %d.", count)


def _workers(addresses: Addresses) -> list[Service]:
    def worker(pool: str, name: str, **devices: str) -> Service:
        settings = {
            "PREFECT_API_URL": f"{addresses.prefect}/api",
            "PREFECT_API_AUTH_STRING": stack_login().auth_string,
            "PREFECT_UI_URL": ui_of(addresses.prefect),
            "PREFECT_WORKER_QUERY_SECONDS": "3",
            "PREFECT_WORKER_PREFETCH_SECONDS": "3",
        }
        environment = _environment(settings | devices)
        return Service(name, "corpusmill.deployments.worker", pool, name, environment=environment)

    on_gpus = [
        worker(GPU_POOL, f"gpu-worker-{number}", CUDA_VISIBLE_DEVICES=gpu)
        for number, gpu in enumerate(gpus())
    ]
    on_cpu = worker(CPU_POOL, "cpu-worker", CUDA_VISIBLE_DEVICES="")
    return [on_cpu, *(on_gpus or [worker(GPU_POOL, "gpu-worker-0")])]
