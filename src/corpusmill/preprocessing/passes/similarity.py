"""The pass that scores training pairs for the `similarity` transform."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from corpusmill.inference.embedding import embed_whole
from corpusmill.models import own_code
from corpusmill.preprocessing.passes.base import CorpusPass
from corpusmill.recipe.job import Job
from corpusmill.recipe.pinned_base import PinnedBase
from corpusmill.transforms.columns import roles_in
from corpusmill.transforms.similarity import SCORE, pair_in
from corpusmill.utils.errors import InputError

if TYPE_CHECKING:
    from corpusmill.models.sentence_encoder import SentenceEncoder


class SimilarityPass(CorpusPass["SentenceEncoder"]):
    kind = "similarity"
    version = 1

    @classmethod
    def corpora(cls, job: Job) -> list[str]:
        return [name for name in job.recipe.data if job.recipe.similarity_model(name)]

    def model(self) -> PinnedBase:
        name = self.job.recipe.similarity_model(self.corpus)
        assert name
        return self.job.pass_models[name]

    def settings(self) -> dict[str, Any]:
        return {}

    def reads(self, rows: pa.Table) -> pa.Table:
        # The recipe was checked against the roles that the task allows; these are the real ones.
        roles = roles_in(rows)
        if errors := self.job.recipe.pipe(self.corpus).errors(roles):
            raise InputError(f"data.{self.corpus}: {errors[0]}")
        return rows.select(pair_in(roles))

    def prepare(self, shards: Iterator[pa.Table]) -> "SentenceEncoder":
        import torch

        from corpusmill.models.devices import choose_device
        from corpusmill.models.sentence_encoder import SentenceEncoder

        model = self.model()
        folder, device = model.folder(), torch.device(choose_device())
        try:
            with own_code.consent_of(self.job.recipe.model):
                return SentenceEncoder.load(folder, device)
        except InputError as error:
            raise InputError(f"similarity: {model.location} cannot be used. {error}") from error

    def apply(self, rows: pa.Table, state: "SentenceEncoder") -> pa.Table:
        first, second = (column.fill_null("").to_pylist() for column in rows.columns)
        positions = {text: number for number, text in enumerate(dict.fromkeys(first + second))}
        vectors = embed_whole(state, list(positions))
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
        left, right = (vectors[[positions[text] for text in side]] for side in (first, second))
        # `text_pair` is optional, so a row without one is a single text, and gets no score.
        is_single = np.array([not text for text in second]) & ("text_pair" in rows.column_names)
        return pa.table({SCORE: pa.array((left * right).sum(axis=1), mask=is_single)})
