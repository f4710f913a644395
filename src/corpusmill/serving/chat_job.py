"""One conversation in the model's queue, and the text that it hands to the event loop."""

import asyncio
import threading
from collections.abc import AsyncIterator, Hashable, Sequence
from typing import Any

from corpusmill.inference.chatting import ChatSettings, PromptTooLongError
from corpusmill.objectives.common.base import Answer
from corpusmill.serving.batching import Job
from corpusmill.serving.model import Input, Options, ServedModel


class ChatJob(Job):
    """It runs alone, in the model's thread, which never waits for a slow client to read."""

    def __init__(
        self,
        model: ServedModel,
        options: Options,
        conversation: dict[str, Any],
        settings: ChatSettings,
        *,
        is_streamed: bool,
    ) -> None:
        super().__init__(model, options, [model.chat_input(conversation)])
        self.is_too_long = False
        self._settings, self._is_streamed = settings, is_streamed
        self._loop = self.finished.get_loop()
        self._started: asyncio.Future[None] = self._loop.create_future()
        self._texts: asyncio.Queue[str | None] = asyncio.Queue()
        self._has_ended = threading.Event()

    @property
    def batch_key(self) -> Hashable:
        return id(self)

    @property
    def ready(self) -> asyncio.Future[None]:
        """A stream waits until the prompt is accepted, so that a refusal can have its status."""
        return self._started if self._is_streamed else self.finished

    def answer(self, inputs: Sequence[Input]) -> list[Answer]:
        try:
            return [self.model.chat(inputs[0], self.options, self._settings, self)]
        except PromptTooLongError:
            self.is_too_long = True
            raise

    def end(self) -> None:
        super().end()
        self._has_ended.set()
        self._start()
        self._texts.put_nowait(None)

    async def texts(self) -> AsyncIterator[str]:
        while (text := await self._texts.get()) is not None:
            yield text

    def _start(self) -> None:
        if not self._started.done():
            self._started.set_result(None)

    # The model's thread calls these.

    def has_left(self) -> bool:
        return self._has_ended.is_set() or self._loop.is_closed()

    def on_start(self) -> None:
        self.call_in_loop(self._start)

    def on_text(self, text: str) -> None:
        if self._is_streamed:
            self.call_in_loop(self._texts.put_nowait, text)
