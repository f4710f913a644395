"""The queue of requests, and the thread that answers them in batches.

The thread never waits for a batch to fill. A batch is what arrived while the last one ran.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from corpusmill.objectives.common.base import Answer
from corpusmill.serving.failures import log_without_message
from corpusmill.serving.limits import Limits
from corpusmill.serving.metrics import Metrics
from corpusmill.serving.model import Input, Options, ServedModel
from corpusmill.utils.errors import InputError

# A batch of long documents would keep short requests waiting.
_BATCH_BYTES = 64 * 1024


class Failure(NamedTuple):
    """What an input gets in place of an answer."""

    message: str
    is_bad_input: bool
    """False if the model failed on an input that looked right."""


Result = Answer | Failure


class Job:
    """One request. It keeps the model that it began with, so all its answers have one version."""

    def __init__(self, model: ServedModel, options: Options, inputs: Sequence[Any]) -> None:
        self.model = model
        self.options = options
        self.results: dict[int, Result] = {}
        """By the input's position in the request."""
        self.waiting: deque[tuple[int, Input]] = deque()
        self.finished: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.is_dropped = False
        """Whether its client left before it had finished."""
        self.count = len(inputs)
        for position, given in enumerate(inputs):
            try:
                self.waiting.append((position, model.check_input(given, options)))
            except Exception as error:
                self.results[position] = _failure(error)
        self.size = sum(each.size for _, each in self.waiting)

    @property
    def batch_key(self) -> Hashable:
        """Equal for the jobs that can share a batch."""
        return self.model, self.options

    @property
    def ready(self) -> asyncio.Future[None]:
        """Done when the response can begin."""
        return self.finished

    def answer(self, inputs: Sequence[Input]) -> list[Answer]:
        """Runs in the model's thread. Some inputs may be of other jobs with this `batch_key`."""
        return self.model.answer(inputs, self.options)

    def call_in_loop(self, function: Callable[..., None], *arguments: Any) -> None:
        with suppress(RuntimeError):  # After a forced exit, the event loop is closed.
            self.finished.get_loop().call_soon_threadsafe(function, *arguments)

    def add_result(self, position: int, result: Result) -> None:
        self.results[position] = result
        if len(self.results) == self.count:
            self.end()

    def in_order(self) -> list[Result]:
        return [self.results[position] for position in range(self.count)]

    def end(self) -> None:
        if not self.finished.done():
            self.finished.set_result(None)


class _Slot(NamedTuple):
    """An input's place in a batch."""

    job: Job
    position: int
    input: Input


class Batcher:
    def __init__(self, limits: Limits, metrics: Metrics) -> None:
        self.waiting_inputs = 0
        self._waiting_bytes = 0
        self._limits = limits
        self._metrics = metrics
        self._jobs: list[Job] = []
        self._changed = threading.Condition()
        self._stopping = False
        self._thread = threading.Thread(target=self._work, name="model", daemon=True)
        self._thread.start()

    def has_room(self, inputs: int, size: int) -> bool:
        """An empty queue takes any request, or one that exceeds it would be retried for ever."""
        return not self.waiting_inputs or (
            self.waiting_inputs + inputs <= self._limits.queue
            and self._waiting_bytes + size <= self._limits.queue_bytes
        )

    def submit(self, job: Job) -> None:
        if not job.waiting:
            job.end()
            return
        with self._changed:
            self._jobs.append(job)
            self.waiting_inputs += len(job.waiting)
            self._waiting_bytes += job.size
            self._changed.notify()

    def drop(self, job: Job) -> None:
        """End a job whose client has left, without the inputs that still wait."""
        job.is_dropped |= len(job.results) < job.count
        with self._changed:
            if job.waiting:
                self._metrics.inputs["dropped"].inc(len(job.waiting))
                self.waiting_inputs -= len(job.waiting)
                self._waiting_bytes -= job.size
                self._jobs.remove(job)
                job.waiting.clear()
        job.end()

    def stop(self) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify()
        self._thread.join()

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._jobs or self._stopping)
            if self._stopping:
                return
            self._run_next_batch()

    def _run_next_batch(self) -> None:
        with self._changed:
            batch = self._take_batch() if self._jobs else []
        if not batch:
            return
        job = batch[0].job
        self._metrics.batch_inputs.observe(len(batch))
        with self._metrics.batch_seconds.time():
            results = _answer(job, [slot.input for slot in batch])
        job.call_in_loop(_deliver, batch, results)

    def _take_batch(self) -> list[_Slot]:
        """Take one input from each request in turn, so that a large one cannot starve the rest.

        Only requests with the first one's `batch_key` can join. The others come next.
        """
        key = self._jobs[0].batch_key
        turns = deque(job for job in self._jobs if job.batch_key == key)
        others = [job for job in self._jobs if job.batch_key != key]
        batch: list[_Slot] = []
        size = 0
        while turns and len(batch) < self._limits.batch and size < _BATCH_BYTES:
            job = turns.popleft()
            batch.append(_Slot(job, *job.waiting.popleft()))
            size += batch[-1].input.size
            if job.waiting:
                turns.append(job)
            else:
                self._waiting_bytes -= job.size
        self._jobs = [*others, *turns]
        self.waiting_inputs -= len(batch)
        return batch


def _answer(job: Job, inputs: Sequence[Input]) -> Sequence[Result]:
    """If the batch fails, halve it until the inputs that cause the failure are alone."""
    try:
        return job.answer(inputs)
    except BaseException as error:  # A panic in a Rust library is no Exception.
        if len(inputs) == 1:
            return [_failure(error)]
    middle = len(inputs) // 2
    return [*_answer(job, inputs[:middle]), *_answer(job, inputs[middle:])]


def _failure(error: BaseException) -> Failure:
    if isinstance(error, InputError):
        return Failure(str(error), is_bad_input=True)
    log_without_message("An input failed", error)
    return Failure(f"The model failed on this input, with {type(error).__name__}.", False)


def _deliver(batch: Sequence[_Slot], results: Sequence[Result]) -> None:
    for slot, result in zip(batch, results, strict=True):
        slot.job.add_result(slot.position, result)
