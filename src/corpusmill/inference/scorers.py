"""Scoring test rows on all GPUs. This process uses the first, and a child process each other one.

Threads would not do, because generating text keeps the interpreter busy.
"""

import os
import sys
from collections.abc import Iterator, Sequence
from functools import cached_property
from multiprocessing.connection import Connection, Pipe
from typing import Any

import pyarrow as pa

from corpusmill.config.training import Model
from corpusmill.inference.predictor import Predictor
from corpusmill.models import own_code
from corpusmill.models.formats import TORCH, runtime_of
from corpusmill.objectives.common.base import Answer
from corpusmill.utils.environment import usable_cores
from corpusmill.utils.errors import InputError, RunError
from corpusmill.utils.gpus import LOCAL_RANKS, Driver, process_count, visible_gpus
from corpusmill.utils.lifeline import die_with_parent, end_child, start_child

_SECONDS_TO_END = 10
_ROWS_IN_A_CHUNK = 512


def in_chunks(rows: pa.Table) -> list[pa.Table]:
    """These are copies, because a slice would be sent to a child with its whole table."""
    starts = range(0, len(rows), _ROWS_IN_A_CHUNK)
    return [rows.take(list(range(len(rows))[at : at + _ROWS_IN_A_CHUNK])) for at in starts]


class Scorers:
    """A chunk's answers are the same whichever process gives them."""

    def __init__(self, predictor: Predictor, settings: Model | None) -> None:
        self._predictor = predictor
        self._settings = settings
        self._children: list[_Child] = []

    def evaluate_chunks(self, chunks: Sequence[pa.Table], corpus: str) -> Iterator[list[Answer]]:
        # Loading the model again is not worth it for a single chunk.
        environments = self._environments[: len(chunks) - 1] if len(chunks) > 1 else []
        for environment in environments[len(self._children) :]:
            self._children.append(_Child(self._predictor, self._settings, environment))
        at_once = 1 + len(self._children)
        for start in range(0, len(chunks), at_once):
            own, *others = chunks[start : start + at_once]
            busy = self._children[: len(others)]
            try:
                for child, rows in zip(busy, others, strict=True):
                    child.send((rows, corpus))
                answers = [self._predictor.evaluate_rows(own, corpus)]
                answers += [child.answers() for child in busy]
            except BaseException:
                self.close()  # An unread reply would be taken for that of the next chunk.
                raise
            yield from answers

    def close(self) -> None:
        while self._children:
            self._children.pop().end()

    @cached_property
    def _environments(self) -> list[dict[str, str]]:
        """The variables that give each child its device."""
        if runtime_of(self._predictor.export) != TORCH:
            return []  # Another format runs on the CPU, with threads of its own.
        import torch

        from corpusmill.models.devices import choose_device

        wanted = process_count(LOCAL_RANKS)
        if choose_device() == "cuda":
            # These are in CUDA's order, which need not be that of nvidia-smi.
            indices = tuple(map(str, range(torch.cuda.device_count())))
            gpus = visible_gpus(Driver(indices))[: len(indices)]
            return [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in gpus[1 : wanted or None]]
        threads = max(1, usable_cores() // max(1, wanted))
        return [{"OMP_NUM_THREADS": str(threads)}] * (wanted - 1)


class _Child:
    def __init__(
        self, predictor: Predictor, settings: Model | None, environment: dict[str, str]
    ) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            self._process = start_child(
                __name__,
                str(theirs.fileno()),
                env=os.environ | environment,
                pass_fds=[theirs.fileno()],
                stdout=2,  # Standard output may carry a command's JSON.
            )
        self.send((predictor.export, predictor.untuned, predictor.objective.task_config, settings))

    def send(self, message: Any) -> None:
        try:
            self._connection.send(message)
        except OSError:
            raise self._failure() from None

    def answers(self) -> list[Answer]:
        try:
            reply: list[Answer] | InputError = self._connection.recv()
        except (EOFError, OSError):
            raise self._failure() from None
        if isinstance(reply, InputError):
            raise reply
        return reply

    def end(self) -> None:
        end_child(self._process, _SECONDS_TO_END)
        self._connection.close()

    def _failure(self) -> RunError:
        return RunError(
            f"A process that scores the model ended with status {self._process.wait()}. "
            f"To score on one device, set {LOCAL_RANKS}=1."
        )


def _serve(connection: Connection) -> None:
    export, untuned, task_config, settings = connection.recv()
    predictor = Predictor(export, untuned=untuned)
    predictor.objective = type(predictor.objective)(task_config)
    with own_code.consent_of(settings):
        while True:
            rows, corpus = connection.recv()
            try:
                connection.send(predictor.evaluate_rows(rows, corpus))
            except InputError as error:
                connection.send(error)


if __name__ == "__main__":
    die_with_parent()
    _serve(Connection(int(sys.argv[1])))
