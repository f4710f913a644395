"""Answering one conversation token by token, with sampling, stop strings and a forced call.

With the default `ChatSettings`, the answer is that of `Predictor.predict`.
"""

import json
from itertools import takewhile
from typing import NamedTuple, Protocol, cast

import pyarrow as pa

from corpusmill.inference.inputs import Record, table_of
from corpusmill.inference.partial_answer import PartialAnswer, first_stop, without_start_of
from corpusmill.inference.predictor import Predictor
from corpusmill.models.generation_settings import end_ids
from corpusmill.models.types import ModelBundle
from corpusmill.objectives.causal_lm import CausalLM
from corpusmill.objectives.causal_lm.next_tokens import RowEncoder
from corpusmill.objectives.common.base import Answer
from corpusmill.tokenizer.tool_calls import in_openai_layout
from corpusmill.transforms.base import Transform
from corpusmill.transforms.pipe import Pipe
from corpusmill.utils.errors import InputError


class ChatSettings(NamedTuple):
    max_tokens: int | None = None
    """By default the model's own limit."""
    temperature: float = 0
    """0 searches as evaluation did."""
    top_p: float = 1
    seed: int | None = None
    stop: tuple[str, ...] = ()
    with_calls: bool = False
    must_call: tuple[str, ...] = ()
    """The names of tools, of which the answer must start by calling one."""
    single_call: bool = False


class Listener(Protocol):
    """Its methods are called in the thread that generates."""

    def has_left(self) -> bool: ...

    def on_start(self) -> None:
        """The prompt is accepted."""

    def on_text(self, text: str) -> None:
        """The next piece of the answer's text. What is left at the end comes only in the answer."""


class PromptTooLongError(InputError):
    pass


def complete_chat(
    predictor: Predictor, record: Record, corpus: str, settings: ChatSettings, listener: Listener
) -> Answer:
    """An answer as `predict` gives it, and its `prompt_tokens` and `completion_tokens`."""
    objective, pipe = cast(CausalLM, predictor.objective), predictor.pipe(corpus)

    def generate(bundle: ModelBundle, rows: pa.Table) -> list[Answer]:
        generation = _Generation(bundle, objective, rows, settings, listener)
        return [generation.run(is_final_text=not _changes_outputs(pipe))]

    if "source" in predictor.shape.usual:
        record = _as_instruction(record)
    [answer] = predictor.answer_rows(generate, table_of([record], predictor.shape.roles), corpus)
    if (stop := first_stop(answer["prediction"], settings.stop)) is not None:
        answer["prediction"] = answer["prediction"][:stop]
        answer.pop("truncated", None)
        answer.pop("malformed_call", None)
    return answer


def _as_instruction(record: Record) -> Record:
    """A lone user's turn as a `source`, because transforms such as `prefix` apply only to that."""
    match record:
        case {"messages": [{"role": "user", "content": text}]} if not record.get("tools"):
            return {"source": text}
    return record


def _changes_outputs(pipe: Pipe) -> bool:
    return any(type(each).undo is not Transform.undo for each in pipe.transforms)


class _Generation:
    def __init__(
        self,
        bundle: ModelBundle,
        objective: CausalLM,
        rows: pa.Table,
        settings: ChatSettings,
        listener: Listener,
    ) -> None:
        self._bundle, self._settings, self._listener = bundle, settings, listener
        self._encoder = RowEncoder(bundle.tokenizer)
        self._chat = chat = self._encoder.chat
        [self._prompt] = self._encoder.prompt_texts(rows)
        [self._prompt_ids] = self._encoder.prompts([self._prompt], plain=False)
        room = bundle.max_length - len(self._prompt_ids)
        if room < 1:
            raise PromptTooLongError(
                f"The messages and tools take {len(self._prompt_ids):,} tokens, and this model "
                f"has {bundle.max_length:,} for them and its answer. Send fewer, or train it with "
                "a larger `model.max_length`."
            )
        limit, beams = objective.generation_limits(bundle)
        self._limit = min(settings.max_tokens or limit, room)
        self._beams = 1 if settings.temperature else beams
        self._ends = {bundle.tokenizer.eos_token_id, *end_ids(bundle.model), chat.end_of_turn()}
        self._partial = PartialAnswer(bundle.tokenizer, chat, self._prompt, settings.with_calls)
        self._sent_characters = 0
        self._is_complete = False
        """Whether a stop string or the one call has ended it."""

    def run(self, *, is_final_text: bool) -> Answer:
        """Without `is_final_text`, a transform changes the text later, so none is sent early."""
        # Until beam search ends, another beam may take the lead.
        is_watched = is_final_text and self._beams == 1
        generated = self._generate(is_watched)
        ids = list(takewhile(lambda token: token not in self._ends, generated))
        settings = self._settings
        # A call that comes after a stop string is cut off with the rest.
        is_stopped = first_stop(self._partial.settled(ids), settings.stop) is not None
        with_calls = settings.with_calls and not is_stopped
        reply = self._chat.reply_in(self._prompt, ids, with_calls=with_calls)
        calls = reply.calls[:1] if settings.single_call else reply.calls
        answer: Answer = {
            "prediction": reply.content,
            "tool_calls": list(map(in_openai_layout, calls)),
            "prompt_tokens": len(self._prompt_ids),
            "completion_tokens": min(len(ids) + 1, len(generated)),
        }
        if reply.malformed:
            answer["malformed_call"] = True
        if len(ids) == len(generated) and not self._is_complete:
            answer["truncated"] = True
        return answer

    def _generate(self, is_watched: bool) -> list[int]:
        import torch
        from transformers import LogitsProcessorList, StoppingCriteriaList

        from corpusmill.inference.token_choice import Sample, StartWith, StopWhen

        def is_done(ids: list[int]) -> bool:
            if is_watched and ids[-1] not in self._ends:
                self._watch(ids)
            return self._is_complete or self._listener.has_left()

        model, settings, start = self._bundle.model, self._settings, len(self._prompt_ids)
        processors = LogitsProcessorList()
        if settings.must_call:
            processors.append(StartWith(start, list(map(self._opening_of, settings.must_call))))
        if settings.temperature:
            processors.append(Sample(settings.temperature, settings.top_p, settings.seed))
        self._listener.on_start()
        batch = torch.tensor([self._prompt_ids], device=model.device)
        generated = model.generate(  # type: ignore[operator]
            input_ids=batch,
            attention_mask=torch.ones_like(batch),
            max_new_tokens=self._limit,
            num_beams=self._beams,
            do_sample=False,
            eos_token_id=sorted(self._ends),
            pad_token_id=self._bundle.tokenizer.pad_token_id,
            logits_processor=processors,
            stopping_criteria=StoppingCriteriaList([StopWhen(start, is_done)]),
        )
        return list(generated[0, start:].tolist())

    def _watch(self, ids: list[int]) -> None:
        """Send the text that is certain, and note whether the answer is complete."""
        settings, text = self._settings, self._partial.settled(ids)
        if first_stop(text, settings.stop) is not None:
            self._is_complete = True
            return
        text = without_start_of(text, settings.stop)
        if len(text) > self._sent_characters:
            self._listener.on_text(text[self._sent_characters :])
            self._sent_characters = len(text)
        if settings.single_call and settings.with_calls:
            self._is_complete = bool(self._chat.reply_in(self._prompt, ids, with_calls=True).calls)

    def _opening_of(self, name: str) -> list[int]:
        """The tokens that each call of this tool starts with, as training would encode it."""
        tools = json.dumps([{"type": "function", "function": {"name": name}}])
        responses = []
        for arguments in ({}, {"a": 1}):
            calls = json.dumps([{"name": name, "arguments": arguments}])
            messages = [
                {"role": "user", "content": "a", "tool_calls": None},
                {"role": "assistant", "content": "", "tool_calls": calls},
            ]
            [[turn]] = self._encoder.turns(pa.table({"messages": [messages], "tools": [tools]}))
            responses.append(turn.response)
        shared = takewhile(lambda pair: pair[0] == pair[1], zip(*responses, strict=False))
        return [token for token, _ in shared]
