"""A decoder learns to go on: with plain text, or with the responses in instructions and chats."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from corpusmill.data.roles import Roles
from corpusmill.objectives.causal_lm.answer_pattern import AnswerPattern
from corpusmill.objectives.causal_lm.generation import continue_prompts, end_ids
from corpusmill.objectives.causal_lm.next_tokens import NextTokens, is_plain
from corpusmill.objectives.common.base import (
    IGNORED,
    Case,
    Example,
    FloorData,
    ModelSpec,
    Scorer,
    TrivialAnswer,
)
from corpusmill.objectives.common.defaults import new_tokens_for
from corpusmill.objectives.common.language_model import LanguageModel
from corpusmill.objectives.common.per_token import model_inputs
from corpusmill.objectives.common.unigram import TARGET_IDS
from corpusmill.tokenizer.chat import (
    conversation_in,
    prompt_key,
    responses_in,
    set_chat_template,
)
from corpusmill.tokenizer.encoding import decode
from corpusmill.tokenizer.tokenized import check_tokenizer
from corpusmill.utils.errors import InputError

if TYPE_CHECKING:
    import torch

    from corpusmill.config.languages import Languages
    from corpusmill.objectives.common.labels import SeenLabel
    from corpusmill.objectives.common.per_token import Batch
    from corpusmill.objectives.common.sections import RecipeSections

_USUAL_NEW_TOKENS = 256


class CausalLM(LanguageModel):
    version = 2
    roles = Roles(forms=(("messages",), ("source", "target"), ("text",)))
    inputs = ("messages", "source", "text")
    architecture = "decoder"
    metrics = (*LanguageModel.metrics, "exact_match")
    settings = LanguageModel.settings | {
        f"evaluate.{key}" for key in ("beams", "max_new_tokens", "answer_pattern")
    }
    answers_in_text = True

    def __init__(self, task_config: Mapping[str, Any]) -> None:
        super().__init__(task_config)
        self._generation_settings = task_config.get("answering") or {}
        self._answers = AnswerPattern(self._generation_settings.get("answer_pattern"))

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
    def infer_config(
        cls, recipe: RecipeSections, seen: Sequence[SeenLabel], base_config: Mapping[str, Any]
    ) -> dict[str, Any]:
        if recipe.evaluate.metric == "exact_match" and not recipe.evaluate.answer_pattern:
            raise InputError(
                "evaluate.metric: exact_match needs `evaluate.answer_pattern`. "
                "To compare whole responses, use '(?s).+'."
            )
        return super().infer_config(recipe, seen, base_config)

    def reported_metrics(self) -> tuple[str, ...]:
        return ("exact_match",) * bool(self._answers.pattern) + LanguageModel.metrics

    def model_specs(self, model_type: str) -> dict[str, ModelSpec]:
        from transformers import CONFIG_MAPPING, MODEL_FOR_MASKED_LM_MAPPING

        # transformers would load BERT for this too, and let it see the tokens that it must guess.
        if (
            model_type in CONFIG_MAPPING
            and CONFIG_MAPPING[model_type] in MODEL_FOR_MASKED_LM_MAPPING
        ):
            raise InputError(
                f"model: A {model_type} model does not suit this task: it reads a text in both "
                "directions. Choose a decoder such as GPT-2 or Llama, or `task: masked-lm`."
            )
        return {"": ModelSpec("AutoModelForCausalLM", "CAUSAL_LM", {})}

    def assemble(self, parts: Mapping[str, Any], tokenizer: Any) -> Any:
        check_tokenizer(tokenizer, "eos")
        set_chat_template(tokenizer)
        return parts[""]

    def encode(
        self, rows: pa.Table, tokenizer: Any, languages: Languages | None, max_length: int
    ) -> list[Example]:
        reader = NextTokens(tokenizer)
        if is_plain(rows):
            limit = self.block_length(max_length)
            return reader.blocks(rows["text"].to_pylist(), self.task_config["merge"], limit)
        return reader.responses(rows, max_length)

    def logits(self, model: Any, batch: Batch) -> torch.Tensor:
        from corpusmill.objectives.common.projection import logits_at

        return logits_at(model, batch["positions"], **model_inputs(batch), use_cache=False)

    def prepare_export(self, model: Any, examples: Sequence[Example], max_length: int) -> None:
        # Saved with the model, so that plain `generate` stops where the scored one did.
        if dialogues := [example for example in examples if "end_id" in example]:
            longest = max(example["longest_response"] for example in dialogues)
            model.generation_config.update(
                eos_token_id=sorted(end_ids(model) | {example["end_id"] for example in dialogues}),
                max_new_tokens=new_tokens_for(longest, max_length),
                max_length=None,
            )

    def predict(
        self,
        model: Any,
        tokenizer: Any,
        rows: pa.Table,
        languages: Languages | None,
        max_length: int,
    ) -> list[dict[str, Any]]:
        reader, plain, own = NextTokens(tokenizer), is_plain(rows), model.generation_config
        prompts = reader.prompts(rows)
        ends = {tokenizer.eos_token_id, *([] if plain else [reader.chat.end_of_turn()])}
        new_tokens = self._generation_settings.get("max_new_tokens") or own.max_new_tokens
        continuations = continue_prompts(
            model,
            tokenizer,
            prompts,
            max_length=max_length,
            max_new_tokens=new_tokens or _USUAL_NEW_TOKENS,
            ends=ends | end_ids(model),
            beams=self._generation_settings.get("beams") or own.num_beams or 1,
        )
        answers: list[dict[str, Any]] = []
        for text, prompt, (ids, truncated) in zip(
            reader.prompt_texts(rows), prompts, continuations, strict=True
        ):
            if plain:
                # Decoded with its prompt, a continuation shows whether it starts a new word.
                before, whole = decode(tokenizer, [prompt, prompt + ids])
                predicted = whole.removeprefix(before)
            else:
                predicted = reader.chat.answer_in(text, ids)
            answers.append({"prediction": predicted, **({"truncated": True} if truncated else {})})
        return answers

    def evaluate(
        self,
        model: Any,
        tokenizer: Any,
        rows: pa.Table,
        languages: Languages | None,
        max_length: int,
    ) -> list[dict[str, Any]]:
        from torch.nn import functional

        def losses(batch: Batch) -> list[float]:
            logits = self.logits(model, batch).float()
            return functional.cross_entropy(logits, batch["targets"], reduction="none").tolist()

        reader = NextTokens(tokenizer)
        if is_plain(rows):
            scored = reader.texts(rows["text"].to_pylist(), self.block_length(max_length))
        else:
            scored = reader.dialogues(rows, max_length)
        results = self.read(model, tokenizer, [row.examples for row in scored], losses)
        answers: list[dict[str, Any]] = [
            {
                "prediction": "",
                "loss": sum(found),
                "tokens": len(found),
                "unknown_bytes": unknown,
                TARGET_IDS: [int(n) for each in examples for n in each["labels"] if n != IGNORED],
                **({"truncated": True} if truncated else {}),
            }
            for (examples, unknown, truncated), found in zip(scored, results, strict=True)
        ]
        # Generating is slow, and only exact_match needs it. The transforms may have changed these
        # rows' responses, so the pattern cannot tell here which of them ask for an answer.
        if self._answers.pattern and not is_plain(rows):
            generated = self.predict(model, tokenizer, rows, languages, max_length)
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
        self._answers.check(corpus, [reference for _, reference in self.cases(rows)])

    def scorer(self, metric: str, cases: Sequence[Case]) -> Scorer:
        if metric == "exact_match":
            return self._answers.scorer(cases)
        return super().scorer(metric, cases)

    def trivial_answer(self, cases: Sequence[Case], data: FloorData) -> TrivialAnswer:
        unigram = super().trivial_answer(cases, data)
        if not self._answers.pattern:
            return unigram
        response = self._answers.most_frequent_response(cases)
        answered = [case._replace(prediction=response) for case in unigram.cases]
        return TrivialAnswer("the most frequent answer", answered)

    def error_scores(self, cases: Sequence[Case]) -> list[float]:
        """Wrong answers first; then by how surprising the reference is."""
        score = self.scorer("bits_per_byte", cases)
        bits = np.array([score(np.array([position])) for position in range(len(cases))])
        return list(bits / (1 + bits) + [self._answers.is_wrong(case) for case in cases])
