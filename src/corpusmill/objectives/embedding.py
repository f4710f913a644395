"""Embedding: one vector for each text, so that a query lies close to the documents that answer it.

The loss is the cross-entropy of picking each query's positive among all documents of the batch.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from corpusmill.config.languages import Languages
from corpusmill.config.training import Prompts
from corpusmill.models import hf
from corpusmill.models.embedding_config import EmbeddingConfig, Normalize
from corpusmill.models.types import ModelBundle, ModelSpec, Tensor, Tensors
from corpusmill.objectives.common.base import CONVENTIONS, Answer, Example
from corpusmill.objectives.common.batching import as_tensors, input_arrays, run_in_batches
from corpusmill.objectives.common.collection import DOCUMENT, QUERY, Collection, document_hashes
from corpusmill.objectives.common.defaults import TrainingDefaults
from corpusmill.objectives.common.in_batch import Comparison, InBatchObjective
from corpusmill.objectives.common.labels import SeenLabel
from corpusmill.objectives.common.overflow import Overflow, flag_truncated
from corpusmill.objectives.common.prompts import tokenize_with_prompt
from corpusmill.objectives.common.retrieval import Retrieval, SearchModel, rank_by_vectors
from corpusmill.objectives.common.sections import RecipeSections
from corpusmill.tokenizer.encoding import length_limit
from corpusmill.tokenizer.limits import input_limit
from corpusmill.tokenizer.token_counts import TokenCounter
from corpusmill.utils.errors import InputError

_NEGATIVE = "negative"
_HASHES = "_text_hashes"
"""A column with the hashes of a row's query, positive and negatives, in this order."""
_PREDICTION_TOKENS = 4096
_TEMPERATURE = 0.05
"""What cosines are divided by. They lie between -1 and 1, which is too narrow for a softmax."""
_PLAIN = EmbeddingConfig(layers=(Normalize(),))
"""For a model without sentence-transformers files."""
# These models were trained with prompts, but their files list none.
_E5 = re.compile(r"intfloat/(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?")
_ENCODER_OF_ITS_OWN = ("t5", "mt5", "umt5")


class Embedding(Retrieval, InBatchObjective):
    version = 1
    settings = frozenset({"model.prompts", "train.hard_negatives"})
    reads_conventions = True
    defaults = TrainingDefaults(steps=60, min_epochs=1, max_epochs=3, learning_rate=4e-5)

    def __init__(self, task_config: Mapping[str, Any]) -> None:
        super().__init__(task_config)
        saved = task_config.get(CONVENTIONS)
        self.conventions = conventions = EmbeddingConfig.from_json(saved) if saved else _PLAIN
        self.prompts = {QUERY: conventions.query_prompt, DOCUMENT: conventions.document_prompt}
        # The hashes of every known pair, sorted by query.
        self._queries = self._positives = np.empty(0, np.uint64)

    @classmethod
    def infer_config(
        cls, recipe: RecipeSections, seen: Sequence[SeenLabel], base_config: Mapping[str, Any]
    ) -> dict[str, Any]:
        assert recipe.model
        found: EmbeddingConfig = base_config.get(CONVENTIONS) or _PLAIN
        if found.similarity not in ("cosine", "dot"):
            raise InputError(
                f"model.base: It compares vectors by {found.similarity} distance. Choose a model "
                "that uses the cosine or the dot product."
            )
        if _E5.fullmatch(recipe.model.base or "") and not found.query_prompt:
            found = found.with_prompts("query: ", "passage: ")
        given = recipe.model.prompts or Prompts()
        query = found.query_prompt if given.query is None else given.query
        document = found.document_prompt if given.document is None else given.document
        return {CONVENTIONS: found.with_prompts(query, document).to_json()}

    @classmethod
    def default_max_length(cls, tokenizer: hf.Tokenizer, config: hf.Config) -> int:
        """The length that the base was trained for, which is often below what it can take."""
        own = config.name_or_path and EmbeddingConfig.read(Path(config.name_or_path)).max_length
        if not own:
            return length_limit(tokenizer, config, None)
        return min(own, input_limit(tokenizer, config) or own)

    @classmethod
    def find_overflow(
        cls, rows: pa.Table, counter: TokenCounter, max_length: int, longest: int
    ) -> Overflow:
        queries, documents = (counter.too_long([rows[r]], max_length) for r in (QUERY, DOCUMENT))
        return Overflow(queries | documents)

    # The model

    @classmethod
    def check_model_type(cls, model_type: str) -> None:
        from transformers.models.auto import modeling_auto

        has_decoder = model_type in modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES
        if has_decoder and model_type not in _ENCODER_OF_ITS_OWN:
            raise InputError(
                f"model: A {model_type} model's encoder cannot be saved without its decoder. "
                "Choose an encoder, such as sentence-transformers/all-MiniLM-L6-v2."
            )

    def model_specs(self, model_type: str) -> dict[str, ModelSpec]:
        name = "AutoModelForTextEncoding" if model_type in _ENCODER_OF_ITS_OWN else "AutoModel"
        return {"": ModelSpec(name, None, {})}

    def assemble(self, models: Mapping[str, hf.Model], tokenizer: hf.Tokenizer) -> hf.Model:
        from corpusmill.models.sentence_encoder import SentenceEncoder

        return cast(hf.Model, SentenceEncoder(models[""], tokenizer, self.conventions))

    def write_files(
        self, export: Path, base: Path | None, config: hf.Config, max_length: int
    ) -> None:
        conventions = replace(self.conventions, max_length=max_length)
        conventions.write(export, width=config.get_text_config().hidden_size, base=base)

    # Training

    def learn_positives(self, shards: Iterable[Path]) -> None:
        pairs = [np.empty((2, 0), np.uint64)]
        for shard in shards:
            rows = pq.read_table(shard, columns=[QUERY, DOCUMENT])
            pairs.append(np.stack([document_hashes(rows[role]) for role in (QUERY, DOCUMENT)]))
        queries, positives = np.concatenate(pairs, axis=1)
        order = np.argsort(queries)
        self._queries, self._positives = queries[order], positives[order]

    def identify(self, rows: pa.Table) -> pa.Table:
        by_row = [[query, *documents] for query, documents in _texts_of(rows)]
        texts = pa.array(by_row, pa.list_(pa.large_string()))
        hashes = document_hashes(texts.flatten())
        return rows.append_column(_HASHES, pa.ListArray.from_arrays(texts.offsets, hashes))

    def encode(
        self, rows: pa.Table, tokenizer: hf.Tokenizer, languages: Languages | None, max_length: int
    ) -> list[Example]:
        if _HASHES not in rows.column_names:
            rows = self.identify(rows)
        queries, documents = zip(*_texts_of(rows), strict=True)
        encoded_queries = self._tokenize(queries, QUERY, tokenizer, max_length)
        distinct = list(dict.fromkeys(chain.from_iterable(documents)))
        tokenized = self._tokenize(distinct, DOCUMENT, tokenizer, max_length)
        encoded = dict(zip(distinct, tokenized, strict=True))
        examples = []
        for query, own, hashes in zip(
            encoded_queries, documents, rows[_HASHES].to_pylist(), strict=True
        ):
            texts = [query, *(encoded[text] for text in own)]
            all_ids = list(chain.from_iterable(text["input_ids"] for text in texts))
            examples.append({"input_ids": all_ids, "texts": texts, "hashes": hashes})
        return examples

    def compare(self, examples: Sequence[Example]) -> Comparison:
        """The queries come first among the texts, and then the documents."""
        queries, documents = _DistinctTexts(), _DistinctTexts()
        asked = [queries.add(each["hashes"][0], each["texts"][0]) for each in examples]
        wanted = [documents.add(each["hashes"][1], each["texts"][1]) for each in examples]
        for each in examples:
            for identity, text in islice(zip(each["hashes"], each["texts"], strict=True), 2, None):
                documents.add(identity, text)
        # Neither another positive of a query nor the query's own text is a negative for it.
        # Queries with equal tokens have one vector, so they share their positives.
        by_query = np.zeros((len(queries.texts), len(documents.texts)), bool)
        for place, each in zip(asked, examples, strict=True):
            query = each["hashes"][0]
            by_query[place, documents.places_of([query, *self._positives_of(query)])] = True
        excluded = by_query[asked]
        excluded[np.arange(len(examples)), wanted] = False
        targets = {"queries": np.array(asked), "positives": np.array(wanted), "excluded": excluded}
        return Comparison([*queries.texts, *documents.texts], as_tensors(targets))

    def _positives_of(self, query: int) -> list[int]:
        start = self._queries.searchsorted(np.uint64(query), "left")
        end = self._queries.searchsorted(np.uint64(query), "right")
        return list(self._positives[start:end].tolist())

    def loss_of_vectors(self, vectors: Tensor, targets: Tensors, smoothing: float) -> Tensor:
        from torch.nn import functional

        if self.conventions.similarity == "cosine" or Normalize() in self.conventions.layers:
            vectors = functional.normalize(vectors, dim=-1) / _TEMPERATURE**0.5
        excluded = targets["excluded"]
        scores = vectors[targets["queries"]] @ vectors[-excluded.shape[1] :].T
        nll = -scores.masked_fill(excluded, -np.inf).log_softmax(-1)
        of_positives = nll.gather(1, targets["positives"][:, None]).sum()
        # Smoothing spreads its probability only over the documents that a query is compared with.
        of_all = (nll.masked_fill(excluded, 0).sum(1) / (~excluded).sum(1)).sum()
        return (1 - smoothing) * of_positives + smoothing * of_all

    # Prediction

    def predict(self, bundle: ModelBundle, rows: pa.Table) -> list[Answer]:
        """Rows have a query, or else a document as `positive`."""
        role = QUERY if QUERY in rows.column_names else DOCUMENT
        texts, tokenizer, limit = rows[role].to_pylist(), bundle.tokenizer, bundle.max_length
        # One token more than the limit shows that a text does not fit.
        examples = self._tokenize(texts, role, tokenizer, limit + 1)
        cut = [n for n, example in enumerate(examples) if len(example["input_ids"]) > limit]
        shortened = self._tokenize([texts[n] for n in cut], role, tokenizer, limit)
        replaced = dict(zip(cut, shortened, strict=True))
        examples = [replaced.get(n, example) for n, example in enumerate(examples)]

        def run(batch: list[Example]) -> list[Answer]:
            vectors = bundle.encoder.logits(input_arrays(batch, tokenizer)).tolist()
            return [
                {"prediction": vector, "tokens": len(example["input_ids"])}
                for vector, example in zip(vectors, batch, strict=True)
            ]

        answers = run_in_batches(examples, _PREDICTION_TOKENS, run)
        return [flag_truncated(answer, n in replaced) for n, answer in enumerate(answers)]

    def rank(
        self, queries: Sequence[str], collection: Collection, model: SearchModel
    ) -> list[Answer]:
        cosine = self.conventions.similarity == "cosine"
        return rank_by_vectors(queries, collection, model, cosine=cosine)

    def _tokenize(
        self, texts: Sequence[str], role: str, tokenizer: hf.Tokenizer, limit: int
    ) -> list[Example]:
        return tokenize_with_prompt(texts, self.prompts[role], tokenizer, self.conventions, limit)


def _texts_of(rows: pa.Table) -> list[tuple[str, list[str]]]:
    """Each row's query, and its documents: the positive, then any negatives."""
    names = [name for name in (QUERY, DOCUMENT, _NEGATIVE) if name in rows.column_names]
    return [
        (row[QUERY], [row[DOCUMENT], *(row.get(_NEGATIVE) or ())])
        for row in rows.select(names).to_pylist()
    ]


class _DistinctTexts:
    """Two texts are one if they were equal before any noise, or if their tokens are equal."""

    def __init__(self) -> None:
        self.texts: list[Example] = []
        self._by_hash: dict[int, int] = {}
        self._by_tokens: dict[tuple[int, ...], int] = {}

    def add(self, text_hash: int, text: Example) -> int:
        """Return the text's position in `texts`."""
        if text_hash not in self._by_hash:
            place = self._by_tokens.setdefault(tuple(text["input_ids"]), len(self.texts))
            if place == len(self.texts):
                self.texts.append(text)
            self._by_hash[text_hash] = place
        return self._by_hash[text_hash]

    def places_of(self, hashes: Iterable[int]) -> list[int]:
        return [self._by_hash[each] for each in hashes if each in self._by_hash]
