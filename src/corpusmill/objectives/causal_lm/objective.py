"""Next-token prediction, on plain text or on the responses in instructions and chats."""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain, islice
from typing import Any, ClassVar, TypeVar

import numpy as np
import pyarrow as pa

from corpusmill.config.languages import Languages
from corpusmill.data.chat_rows import MESSAGES
from corpusmill.data.roles import Roles
from corpusmill.models import hf
from corpusmill.models.generation_settings import end_ids
from corpusmill.models.runtimes import Arrays
from corpusmill.models.types import ModelBundle, ModelSpec, Module, Tensor, Tensors
from corpusmill.objectives.causal_lm import call_scores, shared_prefix
from corpusmill.objectives.causal_lm.generation import Continuation, continue_prompts
from corpusmill.objectives.causal_lm.next_tokens import RowEncoder, is_plain
from corpusmill.objectives.causal_lm.scoring import CausalScoring
from corpusmill.objectives.common.base import IGNORED, Answer, Example
from corpusmill.objectives.common.defaults import new_tokens_for
from corpusmill.objectives.common.labels import SeenLabel
from corpusmill.objectives.common.language_model import LanguageModel
from corpusmill.objectives.common.overflow import Overflow, flag_truncated
from corpusmill.objectives.common.per_token import model_inputs
from corpusmill.objectives.common.sections import RecipeSections
from corpusmill.tokenizer.chat import (
    Messages,
    conversation_in,
    prompt_key,
)
from corpusmill.tokenizer.encoding import decode
from corpusmill.tokenizer.templates import set_chat_template
from corpusmill.tokenizer.token_counts import TokenCounter
from corpusmill.tokenizer.tool_calls import Reply
from corpusmill.tokenizer.tool_template import ToolTemplate
from corpusmill.utils.errors import InputError

T = TypeVar("T")
_DEFAULT_NEW_TOKENS = 256
# A call is a small part of a row that lists its tools, so a budget of tokens would hold few calls.
_MIN_BATCH_WITH_TOOLS = 16
_MAX_EPOCHS_WITHOUT_TOOLS = 3


class CausalLM(CausalScoring):
    version = 3
    roles = Roles(
        forms=(("messages",), ("source", "target"), ("text",)),
        optional=("system", "history", "tools"),
    )
    inputs: ClassVar[tuple[str, ...]] = ("messages", "source", "text", "tools")
    architecture = "decoder"
    settings = LanguageModel.settings | {
        *("evaluate.beams", "evaluate.max_new_tokens", "evaluate.answer_pattern"),
        "model.template_arguments",
    }
    answers_in_text = True
    required_tokens = ("eos",)
    can_lose_text = True
    defaults = LanguageModel.defaults._replace(short_run=100, max_short_run_factor=4)

    @classmethod
    def input_of(cls, text: str) -> dict[str, Any]:
        return {"messages": conversation_in({"source": text})}

    @classmethod
    def input_key(cls, rows: pa.Table) -> pa.Table:
        if "messages" not in rows.column_names:
            return super().input_key(rows)
        keys = [prompt_key(messages) for messages in rows["messages"].to_pylist()]
        return pa.table({"source": pa.array(keys, pa.string())})

    @classmethod
    def former_keys(cls, rows: pa.Table, trained_with: Sequence[str]) -> list[pa.Table]:
        """The first release knew a conversation by all its turns, and read no system or history."""
        if "messages" not in rows.column_names:
            return super().former_keys(rows, trained_with)
        whole = rows["messages"].to_pylist()
        own = list(map(_without_context, whole))
        keys = [pa.table({"messages": pa.array(each, MESSAGES)}) for each in (whole, own)]
        if "messages" not in trained_with:
            sources = [turns[0]["content"] if len(turns) == 2 else None for turns in own]
            keys.append(pa.table({"source": pa.array(sources, pa.string())}))
        return keys

    @classmethod
    def infer_config(
        cls, recipe: RecipeSections, seen: Sequence[SeenLabel], base_config: Mapping[str, Any]
    ) -> dict[str, Any]:
        if recipe.evaluate.metric == "exact_match" and not recipe.evaluate.answer_pattern:
            raise InputError(
                "evaluate.metric: exact_match needs `evaluate.answer_pattern`. "
                "To compare whole responses, use '(?s).+'."
            )
        task_config = super().infer_config(recipe, seen, base_config)
        if recipe.model and recipe.model.template_arguments:
            task_config["template_arguments"] = recipe.model.template_arguments
        return task_config

    @classmethod
    def find_overflow(
        cls, rows: pa.Table, counter: TokenCounter, max_length: int, longest: int
    ) -> Overflow:
        return RowEncoder(counter.tokenizer).long_responses(rows, max_length)

    @classmethod
    def check_model_type(cls, model_type: str) -> None:
        from transformers import CONFIG_MAPPING, MODEL_FOR_MASKED_LM_MAPPING

        # transformers would load BERT for this too, and let it see the tokens that it must predict.
        is_known = model_type in CONFIG_MAPPING
        if is_known and CONFIG_MAPPING[model_type] in MODEL_FOR_MASKED_LM_MAPPING:
            raise InputError(
                f"model: A {model_type} model does not suit this task: it reads a text in both "
                "directions. Choose a decoder such as GPT-2 or Llama, or `task: masked-lm`."
            )

    def model_specs(self, model_type: str) -> dict[str, ModelSpec]:
        self.check_model_type(model_type)
        return {"": ModelSpec("AutoModelForCausalLM", "CAUSAL_LM", {})}

    def assemble(self, models: Mapping[str, hf.Model], tokenizer: hf.Tokenizer) -> hf.Model:
        model = super().assemble(models, tokenizer)
        set_chat_template(tokenizer, self.task_config.get("template_arguments"))
        if self._scores_calls:
            ToolTemplate(tokenizer).store()
        return model

    def default_batch_size(self, mean_length: float) -> int:
        size = super().default_batch_size(mean_length)
        return max(size, _MIN_BATCH_WITH_TOOLS) if self._scores_calls else size

    def default_epochs(self, steps_per_epoch: int) -> float:
        # More epochs learn a small corpus by heart. Calls get more exact even as the loss rises.
        epochs = super().default_epochs(steps_per_epoch)
        return epochs if self._scores_calls else min(epochs, _MAX_EPOCHS_WITHOUT_TOOLS)

    def encode(
        self, rows: pa.Table, tokenizer: hf.Tokenizer, languages: Languages | None, max_length: int
    ) -> list[Example]:
        encoder = RowEncoder(tokenizer)
        if is_plain(rows):
            limit = self.block_length(max_length)
            return encoder.blocks(rows["text"].to_pylist(), self.task_config["merge"], limit)
        return encoder.responses(rows, max_length)

    def shown_sequences(self, example: Example) -> list[tuple[str, list[int], list[bool]]]:
        """For `preview`: a title, the whole token ids, and which of them are learnt."""
        ids, labels = list(map(int, example["input_ids"])), list(map(int, example["labels"]))
        learnt = [False, *(label != IGNORED for label in labels)]
        # Each label is the next token, and a row's last token is no input.
        return [("", [*ids, labels[-1]], learnt) if learnt[-1] else ("", ids, learnt[:-1])]

    def shared_length(self, examples: Sequence[Example]) -> int:
        # The prefix ends before the first position whose logits are needed.
        unlabelled = min(int(np.argmax(example["labels"] != IGNORED)) for example in examples)
        return shared_prefix.common_length([each["input_ids"] for each in examples], unlabelled)

    def shares_prefixes(self, model: Module) -> bool:
        return shared_prefix.can_share(model)

    def map_logits(
        self, model: Module, batch: Tensors, measure: Callable[[Tensor, Tensor], T]
    ) -> list[T]:
        from corpusmill.models.projection import logits_at
        from corpusmill.objectives.causal_lm.chunked_logits import map_chunks

        batch, cache = shared_prefix.after_prefix(model, batch)
        options = {"use_cache": False} if cache is None else {"cache": cache}

        def logits_of(chunk: Tensors) -> Tensor:
            return logits_at(model, chunk["positions"], **model_inputs(chunk), **options)

        return map_chunks(model, batch, logits_of, measure)

    def token_likelihoods(
        self, bundle: ModelBundle, batch: Arrays
    ) -> tuple[np.ndarray, np.ndarray]:
        from corpusmill.models.runtimes.torch_runtime import nll_and_best, tensors_for

        chunks = self.map_logits(bundle.model, tensors_for(bundle.model, batch), nll_and_best)
        nll, best = zip(*chunks, strict=True)
        return np.concatenate(nll), np.concatenate(best)

    def prepare_export(self, model: hf.Model, examples: Sequence[Example], max_length: int) -> None:
        # These are saved with the model, so that plain `generate` stops where evaluation did.
        if dialogues := [example for example in examples if "end_id" in example]:
            longest = max(example["longest_response"] for example in dialogues)
            model.generation_config.update(
                eos_token_id=sorted(end_ids(model) | {example["end_id"] for example in dialogues}),
                max_new_tokens=new_tokens_for(longest, max_length),
                max_length=None,
            )

    def may_call(self, rows: pa.Table) -> bool:
        """Whether answers are parsed for calls. Otherwise text that looks like one stays text."""
        offers_tools = "tools" in rows.column_names and any(rows["tools"].to_pylist())
        return not is_plain(rows) and (self._scores_calls or offers_tools)

    def predict(self, bundle: ModelBundle, rows: pa.Table) -> list[Answer]:
        encoder = RowEncoder(bundle.tokenizer)
        texts = encoder.prompt_texts(rows)
        if is_plain(rows):
            return self._continue_texts(bundle, encoder.prompts(texts, plain=True))
        with_calls, answers = self.may_call(rows), []
        for reply, truncated in self._replies(bundle, encoder, texts, with_calls=with_calls):
            calls = call_scores.call_fields(reply) if with_calls else {}
            answers.append(flag_truncated({"prediction": reply.content, **calls}, truncated))
        return answers

    def _continue_texts(self, bundle: ModelBundle, prompts: list[list[int]]) -> list[Answer]:
        answers = []
        for prompt, (ids, truncated) in zip(prompts, self._generate(bundle, prompts), strict=True):
            # Decoding it with its prompt keeps the space before a continuation's first word.
            before, whole = decode(bundle.tokenizer, [prompt, prompt + ids])
            answers.append(flag_truncated({"prediction": whole.removeprefix(before)}, truncated))
        return answers

    def _replies(
        self, bundle: ModelBundle, encoder: RowEncoder, texts: list[str], *, with_calls: bool
    ) -> list[tuple[Reply, bool]]:
        """The reply to each prompt, and whether either was cut."""
        chat = encoder.chat
        generated = self._generate(bundle, encoder.prompts(texts, plain=False), chat.end_of_turn())
        return [
            (chat.reply_in(text, ids, with_calls=with_calls), truncated)
            for text, (ids, truncated) in zip(texts, generated, strict=True)
        ]

    def _generate(
        self, bundle: ModelBundle, prompts: list[list[int]], *more_ends: int
    ) -> list[Continuation]:
        ends = {bundle.tokenizer.eos_token_id, *end_ids(bundle.model), *more_ends}
        limit, beams = self.generation_limits(bundle)
        return continue_prompts(bundle, prompts, limit, ends, beams)

    def generation_limits(self, bundle: ModelBundle) -> tuple[int, int]:
        """The most new tokens and the number of beams: the recipe's, or else the model's own."""
        requested, saved = self._generation_settings, bundle.model.generation_config
        limit = requested.get("max_new_tokens") or saved.max_new_tokens or _DEFAULT_NEW_TOKENS
        return limit, requested.get("beams") or saved.num_beams or 1

    def evaluate(self, bundle: ModelBundle, rows: pa.Table) -> list[Answer]:
        encoder = RowEncoder(bundle.tokenizer)
        if is_plain(rows):
            scored = encoder.texts(rows["text"].to_pylist(), self.block_length(bundle.max_length))
        else:
            scored = encoder.dialogues(rows, bundle.max_length)
        results = self.likelihoods(bundle, [row.examples for row in scored])
        answers = []
        for row, (measures, _) in zip(scored, results, strict=True):
            answer = {"prediction": "", **measures, "unknown_bytes": row.unknown_bytes}
            answers.append(flag_truncated(answer, row.truncated))
        # Generating is slow, and only calls and exact_match need it. All rows are generated,
        # because the transforms may have changed a response so that the pattern misses it.
        if is_plain(rows) or not self.scores_answers:
            return answers
        generate = self._predict_every_turn if self._scores_calls else self.predict
        return [each | new for each, new in zip(answers, generate(bundle, rows), strict=True)]

    def _predict_every_turn(self, bundle: ModelBundle, rows: pa.Table) -> list[Answer]:
        """Each turn follows the row's own earlier turns, so that one mistake counts once."""
        encoder = RowEncoder(bundle.tokenizer)
        by_row = encoder.turn_prompts(rows)
        replies = iter(self._replies(bundle, encoder, list(chain(*by_row)), with_calls=True))
        answers = []
        for prompts in by_row:
            turns = list(islice(replies, len(prompts)))
            answer = {"prediction": [call_scores.as_said(reply) for reply, _ in turns]}
            answers.append(flag_truncated(answer, any(truncated for _, truncated in turns)))
        return answers


def _without_context(messages: Messages) -> Messages:
    """The turns after those that a `system` or a `history` column may have given."""
    context = [
        position
        for position, turn in enumerate(messages)
        if turn.get("weight") == 0 or (position == 0 and turn["role"] == "system")
    ]
    return messages[context[-1] + 1 :] if context else messages
