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
# Each holds a shard's input and output in this process's memory.
_MOST_IN_FLIGHT = 64


def map_shards(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` in order, with few items in flight so that memory stays bounded.

    Threads suffice: Arrow, SentencePiece and hashing all release the interpreter lock, and with a
    cluster the threads only wait for what `work` has farmed out.
    """
    width = usable_cores()
    if address := os.environ.get(RAY_ADDRESS):
        from corpusmill.executors.cluster import cluster_cores

        # Twice, so that a core has its next shard while the last one is being stored.
        width = min(max(width, 2 * cluster_cores(address)), _MOST_IN_FLIGHT)
    with ThreadPoolExecutor(width) as pool:
        in_flight: deque[Future[Result]] = deque()
        for item in items:
            in_flight.append(pool.submit(copy_context().run, work, item))
            if len(in_flight) > width:
                yield in_flight.popleft().result()
        while in_flight:
            yield in_flight.popleft().result()


def farm_out(
    work: Callable[..., object],
    folder: Path,
    *arguments: object,
    plugins: Sequence[type] = (),
    libraries: Sequence[str] = (),
) -> None:
    """`work(folder, *arguments)`: here, or on a node of the cluster.

    The file of every `Path` within `arguments` travels to the node, and the files written into
    `folder` travel back. The node must have the same `plugins` and `libraries` as we do.
    """
    if address := os.environ.get(RAY_ADDRESS):
        from corpusmill.executors.cluster import fill_on_node

        fill_on_node(address, work, folder, arguments, plugins, libraries)
    else:
        work(folder, *arguments)
