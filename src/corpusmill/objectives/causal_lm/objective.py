"""Next-token prediction, on plain text or on the responses in instructions and chats."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from corpusmill.config.languages import Languages
from corpusmill.data.chat_rows import MESSAGES, functions_in
from corpusmill.data.roles import Roles
from corpusmill.models import hf
from corpusmill.models.generation_settings import end_ids
from corpusmill.models.runtimes import Arrays
from corpusmill.models.types import ModelBundle, ModelSpec, Module, Tensor, Tensors
from corpusmill.objectives.causal_lm.answer_pattern import AnswerPattern
from corpusmill.objectives.causal_lm.generation import continue_prompts
from corpusmill.objectives.causal_lm.next_tokens import RowEncoder, is_plain
from corpusmill.objectives.common.base import Answer, Example
from corpusmill.objectives.common.defaults import new_tokens_for
from corpusmill.objectives.common.explaining import PREDICTION, REFERENCE, Field
from corpusmill.objectives.common.labels import SeenLabel
from corpusmill.objectives.common.language_model import LanguageModel
from corpusmill.objectives.common.overflow import Overflow, flag_truncated
from corpusmill.objectives.common.scoring import Case, FloorData, Scorer, TrivialAnswer
from corpusmill.objectives.common.sections import RecipeSections
from corpusmill.tokenizer.chat import (
    ASSISTANT,
    Messages,
    conversation_in,
    prompt_key,
    responses_in,
    set_chat_template,
)
from corpusmill.tokenizer.encoding import decode
from corpusmill.tokenizer.token_counts import TokenCounter
from corpusmill.utils.errors import InputError

T = TypeVar("T")
_DEFAULT_NEW_TOKENS = 256
_EARLIER_TURN_CHARACTERS = 80


class CausalLM(LanguageModel):
    version = 2
    roles = Roles(
        forms=(("messages",), ("source", "target"), ("text",)),
        optional=("system", "history", "tools"),
    )
    inputs = ("messages", "source", "text", "tools")
    architecture = "decoder"
    metrics = (*LanguageModel.metrics, "exact_match")
    settings = LanguageModel.settings | {
        f"evaluate.{key}" for key in ("beams", "max_new_tokens", "answer_pattern")
    }
    answers_in_text = True
    required_tokens = ("eos",)
    can_lose_text = True

    def __init__(self, task_config: Mapping[str, Any]) -> None:
        super().__init__(task_config)
        self._generation_settings = task_config.get("answering") or {}
        self._pattern = AnswerPattern(self._generation_settings.get("answer_pattern"))

    @classmethod
    def input_of(cls, text: str) -> dict[str, Any]:
        return {"messages": conversation_in({"source": text})}

    @classmethod
    def input_key(cls, rows: pa.Table) -> pa.Table:
        if "messages" not in rows.column_names:
            return super().input_key(rows)
        tools = rows["tools"].to_pylist() if "tools" in rows.column_names else [""] * len(rows)
        pairs = zip(rows["messages"].to_pylist(), tools, strict=True)
        keys = [prompt_key(messages, functions_in(own)) for messages, own in pairs]
        return pa.table({"source": pa.array(keys, pa.string())})

    @classmethod
    def former_keys(cls, rows: pa.Table, trained_with: Sequence[str]) -> list[pa.Table]:
        """The first release knew a conversation by all its turns, and read no system or history."""
        if "messages" not in rows.column_names:
            return super().former_keys(rows, trained_with)
        whole = rows["messages"].to_pylist()
        own = list(map(_without_context, whole))
        keys = [pa.table({"messages": pa.array(each, MESSAGES)}) for each in (whole, own)]
        if "tools" in rows.column_names:  # A model may have trained on the rows without them.
            keys.append(cls.input_key(rows.drop_columns("tools")))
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
        return super().infer_config(recipe, seen, base_config)

    @classmethod
    def find_overflow(
        cls, rows: pa.Table, counter: TokenCounter, max_length: int, longest: int
    ) -> Overflow:
        return RowEncoder(counter.tokenizer).long_responses(rows, max_length)

    def reported_metrics(self) -> tuple[str, ...]:
        metrics = LanguageModel.metrics
        return ("exact_match", *metrics) if self._pattern.regex else metrics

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
        set_chat_template(tokenizer)
        return model

    def encode(
        self, rows: pa.Table, tokenizer: hf.Tokenizer, languages: Languages | None, max_length: int
    ) -> list[Example]:
        encoder = RowEncoder(tokenizer)
        if is_plain(rows):
            limit = self.block_length(max_length)
            return encoder.blocks(rows["text"].to_pylist(), self.task_config["merge"], limit)
        return encoder.responses(rows, max_length)

    def map_logits(
        self, model: Module, batch: Tensors, measure: Callable[[Tensor, Tensor], T]
    ) -> list[T]:
        from corpusmill.objectives.causal_lm.chunked_logits import map_chunks

        return map_chunks(model, batch, partial(self.logits, model), measure)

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

    def predict(self, bundle: ModelBundle, rows: pa.Table) -> list[Answer]:
        tokenizer, saved = bundle.tokenizer, bundle.model.generation_config
        requested = self._generation_settings
        encoder, plain = RowEncoder(tokenizer), is_plain(rows)
        texts = encoder.prompt_texts(rows)
        prompts = encoder.prompts(texts, plain=plain)
        ends = {tokenizer.eos_token_id, *end_ids(bundle.model)}
        if not plain:
            ends.add(encoder.chat.end_of_turn())
        limit = requested.get("max_new_tokens") or saved.max_new_tokens or _DEFAULT_NEW_TOKENS
        beams = requested.get("beams") or saved.num_beams or 1
        continuations = continue_prompts(bundle, prompts, limit, ends, beams)
        answers = []
        for text, prompt, (ids, truncated) in zip(texts, prompts, continuations, strict=True):
            if plain:
                # Decoding it with its prompt keeps the space before a continuation's first word.
                before, whole = decode(tokenizer, [prompt, prompt + ids])
                predicted = whole.removeprefix(before)
            else:
                predicted = encoder.chat.answer_in(text, ids)
            answers.append(flag_truncated({"prediction": predicted}, truncated))
        return answers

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
        # Generating is slow, and only exact_match needs it. All rows are generated, because the
        # transforms may have changed their responses so that the pattern no longer matches them.
        if self._pattern.regex and not is_plain(rows):
            generated = self.predict(bundle, rows)
            answers = [scores | answer for scores, answer in zip(answers, generated, strict=True)]
        return answers

    def cases(self, rows: pa.Table) -> list[tuple[int, Any]]:
        """A plain text is its own reference. A conversation's is the list of its responses."""
        if is_plain(rows):
            return list(enumerate(rows["text"].to_pylist()))
        responses = (responses_in(conversation_in(row)) for row in rows.to_pylist())
        return [(position, texts) for position, texts in enumerate(responses) if texts]

    def scored_bytes(self, cases: Sequence[Case]) -> np.ndarray:
        return np.array([len("".join(case.reference).encode()) for case in cases])

    def check_references(self, corpus: str, rows: pa.Table) -> None:
        self._pattern.check(corpus, [reference for _, reference in self.cases(rows)])

    def scorer(self, metric: str, cases: Sequence[Case]) -> Scorer:
        if metric == "exact_match":
            return self._pattern.scorer(cases)
        return super().scorer(metric, cases)

    def trivial_answer(self, cases: Sequence[Case], data: FloorData) -> TrivialAnswer:
        unigram = super().trivial_answer(cases, data)
        if not self._pattern.regex:
            return unigram
        response = self._pattern.most_frequent_response(cases)
        answered = [case._replace(prediction=response) for case in unigram.cases]
        return TrivialAnswer("the most frequent answer", answered)

    def are_right(self, cases: Sequence[Case]) -> list[bool]:
        """Only a generated answer can be right. A likelihood is just higher or lower."""
        pattern = self._pattern
        return [bool(pattern.expected(c.reference)) and not pattern.is_wrong(c) for c in cases]

    def error_scores(self, cases: Sequence[Case]) -> list[float]:
        """Wrong answers rank first, and then the references with the most bits per byte."""
        score = self.scorer("bits_per_byte", cases)
        bits = np.array([score(np.array([position])) for position in range(len(cases))])
        return list(bits / (1 + bits) + [self._pattern.is_wrong(case) for case in cases])

    def order_of_errors(self) -> str:
        if self._pattern.regex:
            return "Wrong answers come first, and of those the least likely references."
        return "The texts that the model finds least likely come first. It generated no answers."

    def explain(self, given: Mapping[str, Any], case: Case) -> list[Field]:
        score = self.score_field("bits_per_byte", case)
        if isinstance(case.reference, str):
            return [Field("text", case.reference), score]
        fields = [Field("prompt", _last_prompt(conversation_in(dict(given))))]
        if self._pattern.regex:
            marks = self._pattern.marks(case.prediction, "wrong", "predicted")
            fields.append(Field(PREDICTION, case.prediction, marks))
        expected = case.reference[-1]
        marks = self._pattern.marks(expected, "missed", "expected")
        return [*fields, Field(REFERENCE, expected, marks), score]


def _without_context(messages: Messages) -> Messages:
    """The turns after those that a `system` or a `history` column may have given."""
    context = [
        position
        for position, turn in enumerate(messages)
        if turn.get("weight") == 0 or (position == 0 and turn["role"] == "system")
    ]
    return messages[context[-1] + 1 :] if context else messages


def _last_prompt(messages: Sequence[Mapping[str, str]]) -> str:
    """The turns before the last response. The earlier ones, such as a system prompt, are cut."""
    responses = [n for n, message in enumerate(messages) if message["role"] == ASSISTANT]
    *earlier, last = (messages[: responses[-1]] if responses else messages) or messages
    if not earlier:
        return last["content"]
    lines = [f"{turn['role']}: {_beginning(turn['content'])}" for turn in earlier]
    return "\n".join([*lines, f"{last['role']}: {last['content']}"])


def _beginning(text: str) -> str:
    # The cut is at a space, so that a URL stays whole and its secrets can be redacted.
    space = text.find(" ", _EARLIER_TURN_CHARACTERS)
    return text if space < 0 else f"{text[:space]} …"
