"""Shard work: on all local cores, or on a Ray cluster if one is named."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from pathlib import Path
from typing import TypeVar

from corpusmill.utils.environment import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

RAY_ADDRESS = "CORPUSMILL_RAY_ADDRESS"
# Each item in flight holds a shard's input and output in this process's memory.
_MAX_IN_FLIGHT = 64


def map_shards(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` in order, with few items in flight so that memory stays bounded.

    Threads suffice: Arrow, SentencePiece and hashing all release the interpreter lock, and with a
    cluster the threads only wait for the nodes.
    """
    threads = usable_cores()
    if address := os.environ.get(RAY_ADDRESS):
        from corpusmill.executors.cluster import cluster_cores

        # Two per core, so that a core has its next shard while the last one is being stored.
        threads = min(max(threads, 2 * cluster_cores(address)), _MAX_IN_FLIGHT)
    with ThreadPoolExecutor(threads) as pool:
        in_flight: deque[Future[Result]] = deque()
        for item in items:
            in_flight.append(pool.submit(copy_context().run, work, item))
            if len(in_flight) > threads:
                yield in_flight.popleft().result()
        while in_flight:
            yield in_flight.popleft().result()


def run_locally_or_on_ray(
    work: Callable[..., object],
    folder: Path,
    *arguments: object,
    plugins: Sequence[type] = (),
    libraries: Sequence[str] = (),
) -> None:
    """Call `work(folder, *arguments)` in this process, or on a Ray node if a cluster is set.

    The file of every `Path` within `arguments` is sent to the node, and the files written into
    `folder` are sent back. The node must have the same versions of `plugins` and `libraries`.
    """
    if address := os.environ.get(RAY_ADDRESS):
        from corpusmill.executors.cluster import run_on_node

        run_on_node(address, work, folder, arguments, plugins, libraries)
    else:
        work(folder, *arguments)
