"""Plain text in which an encoder learns to fill gaps: BERT's pre-training, on your own corpus."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from corpusmill.data.roles import Roles
from corpusmill.objectives.common.base import IGNORED, Example, ModelSpec
from corpusmill.objectives.common.language_model import LanguageModel, unknown_bytes
from corpusmill.objectives.common.masking import hidden_words, mask_tokens
from corpusmill.objectives.common.merging import cut, merge
from corpusmill.objectives.common.per_token import model_inputs
from corpusmill.objectives.common.unigram import TARGET_IDS
from corpusmill.objectives.common.windows import labelled_windows
from corpusmill.tokenizer.tokenized import (
    check_tokenizer,
    frame_of,
    special_ids,
    token_ids,
    tokenize,
)

if TYPE_CHECKING:
    import torch

    from corpusmill.config.languages import Languages
    from corpusmill.objectives.common.per_token import Batch

_CANDIDATES = 5


class MaskedLM(LanguageModel):
    version = 2
    roles = Roles(forms=(("text",),))
    inputs = ("text",)

    def model_specs(self, model_type: str) -> dict[str, ModelSpec]:
        return {"": ModelSpec("AutoModelForMaskedLM", None, {})}

    def assemble(self, parts: Mapping[str, Any], tokenizer: Any) -> Any:
        check_tokenizer(tokenizer, "mask")
        return parts[""]

    def encode(
        self, rows: pa.Table, tokenizer: Any, languages: Languages | None, max_length: int
    ) -> list[Example]:
        how, limit = self.task_config["merge"], self.block_length(max_length)
        head, tail = frame_of(tokenizer)
        texts = token_ids(tokenizer, rows["text"].to_pylist())
        if how != "concat":  # Cut here, so that each part of a long row is framed.
            texts = [part for ids in texts for part in cut(ids, limit - len(head) - len(tail))]
        framed = [head + ids + tail for ids in texts if ids]
        return [block.example() for block in merge(framed, how, limit)]

    def corrupt(
        self, examples: list[Example], tokenizer: Any, random: np.random.Generator
    ) -> list[Example]:
        return mask_tokens(examples, tokenizer, random)

    def logits(self, model: Any, batch: Batch) -> torch.Tensor:
        from corpusmill.objectives.common.projection import logits_at

        return logits_at(model, batch["positions"], **model_inputs(batch))

    def predict(
        self,
        model: Any,
        tokenizer: Any,
        rows: pa.Table,
        languages: Languages | None,
        max_length: int,
    ) -> list[dict[str, Any]]:
        specials = special_ids(tokenizer)

        def candidates(batch: Batch) -> list[list[dict[str, Any]]]:
            # Some models have more outputs than their tokenizer has tokens.
            shares = self.logits(model, batch).float().softmax(-1)[:, : len(tokenizer)]
            shares[:, specials] = 0
            best = shares.topk(min(_CANDIDATES, len(tokenizer) - len(specials)))
            return [
                [{"token": _word(tokenizer, [n]), "score": s} for n, s in zip(*row, strict=True)]
                for row in zip(best.indices.tolist(), best.values.tolist(), strict=True)
            ]

        # In any case of letters, since a transform may have changed it.
        gap = re.compile(rf"{re.escape(tokenizer.mask_token)}|\[MASK\]|<mask>", re.IGNORECASE)
        texts = [gap.split(text) for text in rows["text"].to_pylist()]
        # The space before a gap is part of the token that fills it.
        marked = [tokenizer.mask_token.join(map(str.rstrip, parts)) for parts in texts]
        windows = self._windows(tokenizer, max_length)
        examples = [
            windows(row.ids, np.where(row.ids == tokenizer.mask_token_id, row.ids, IGNORED))
            for row in tokenize(tokenizer, marked)
        ]
        answers = []
        for parts, gaps in zip(
            texts, self.read(model, tokenizer, examples, candidates), strict=True
        ):
            filled = (best[0]["token"] + part for best, part in zip(gaps, parts[1:], strict=True))
            answers.append({"prediction": parts[0] + "".join(filled), "candidates": gaps})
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

        def losses_and_guesses(batch: Batch) -> list[tuple[float, int]]:
            logits = self.logits(model, batch).float()
            losses = functional.cross_entropy(logits, batch["targets"], reduction="none")
            return list(zip(losses.tolist(), logits.argmax(-1).tolist(), strict=True))

        texts = tokenize(tokenizer, rows["text"].to_pylist())
        hidden = [hidden_words(row.text).spans for row in texts]
        flags = [row.within(spans) for row, spans in zip(texts, hidden, strict=True)]
        windows = self._windows(tokenizer, max_length)
        examples = [
            windows(np.where(at, tokenizer.mask_token_id, row.ids), np.where(at, row.ids, IGNORED))
            for row, at in zip(texts, flags, strict=True)
        ]
        results = self.read(model, tokenizer, examples, losses_and_guesses)
        answers = []
        for row, spans, at, found in zip(texts, hidden, flags, results, strict=True):
            guessed = row.ids.copy()
            guessed[at] = [guess for _, guess in found]
            answers.append(
                {
                    "prediction": [_word(tokenizer, guessed[own]) for own in row.covering(spans)],
                    "loss": sum(loss for loss, _ in found),
                    "tokens": len(found),
                    TARGET_IDS: row.ids[at].tolist(),
                    "bytes": sum(len(row.text[start:end].encode()) for start, end in spans),
                    "unknown_bytes": unknown_bytes(row, at, tokenizer),
                }
            )
        return answers

    def _windows(self, tokenizer: Any, max_length: int) -> partial[list[Example]]:
        limit = self.block_length(max_length)
        return partial(labelled_windows, max_length=limit, frame=frame_of(tokenizer))

    def cases(self, rows: pa.Table) -> list[tuple[int, Any]]:
        return list(enumerate(hidden_words(text).words for text in rows["text"].to_pylist()))


def _word(tokenizer: Any, ids: Any) -> str:
    return str(tokenizer.decode(ids)).strip().removeprefix("##")
