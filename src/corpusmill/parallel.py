"""Shard work on all local cores."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from corpusmill.environment import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_shards(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` in order, with few items in flight so that memory stays bounded.

    Threads suffice: Arrow, SentencePiece and hashing all release the interpreter lock.
    """
    cores = usable_cores()
    with ThreadPoolExecutor(cores) as pool:
        in_flight: deque[Future[Result]] = deque()
        for item in items:
            in_flight.append(pool.submit(work, item))
            if len(in_flight) > cores:
                yield in_flight.popleft().result()
        while in_flight:
            yield in_flight.popleft().result()
