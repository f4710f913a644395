"""A cross-encoder: a query and a document in, one score out."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from corpusmill.config.languages import Languages
from corpusmill.data.shards import write_shard
from corpusmill.models import hf
from corpusmill.models.types import ModelBundle, ModelSpec, Module, Tensor, Tensors
from corpusmill.objectives.common.base import Answer, Example
from corpusmill.objectives.common.batching import input_arrays, pad, pad_inputs, run_in_batches
from corpusmill.objectives.common.bm25 import bm25_search
from corpusmill.objectives.common.collection import DOCUMENT, QUERY, Collection, by_score
from corpusmill.objectives.common.defaults import TrainingDefaults
from corpusmill.objectives.common.labels import SeenLabel
from corpusmill.objectives.common.overflow import flag_truncated
from corpusmill.objectives.common.pretrained_head import classes_of
from corpusmill.objectives.common.retrieval import Retrieval, SearchModel
from corpusmill.objectives.common.scoring import Case, FloorData, Scorer, TrivialAnswer
from corpusmill.objectives.common.sections import RecipeSections
from corpusmill.tokenizer.token_counts import TokenCounter
from corpusmill.utils.errors import InputError

CANDIDATES = 20
"""How many of BM25's documents are reranked for each test query."""
_PREDICTION_TOKENS = 4096
# A row with more negatives becomes several examples, so that one example always fits in memory.
_MAX_NEGATIVES = 7
# A batch's pairs run in groups of similar length, which saves most of the padding. The number is
# fixed, because under FSDP every rank must run the model equally often.
_GROUPS = 4
# A head that starts at random needs more steps, and a higher rate, than one that already ranks.
_NEW_HEAD_DEFAULTS = TrainingDefaults(steps=700, min_epochs=2, max_epochs=10, learning_rate=3e-5)


class Reranking(Retrieval):
    """An example is a query with its positive and some negatives, as `pairs`, the positive first.

    Its `input_ids` are those of all its pairs, because training counts and looks up tokens there.
    """

    version = 1
    inputs = (QUERY, DOCUMENT)
    metrics = ("ndcg_at_10", "mrr_at_10", "recall_at_20")
    settings = frozenset({"train.hard_negatives"})
    default_hard_negatives = 4
    defaults = TrainingDefaults(
        steps=100, min_epochs=1, max_epochs=3, max_batch_size=8, learning_rate=2e-5
    )

    @classmethod
    def infer_config(
        cls, recipe: RecipeSections, seen: Sequence[SeenLabel], base_config: Mapping[str, Any]
    ) -> dict[str, Any]:
        new_head = not cls.is_reranker(base_config)
        if new_head and not recipe.train:
            raise InputError(
                "model: With `train: false` the base must be a reranker with one output, such as "
                "cross-encoder/ms-marco-MiniLM-L6-v2. Name one, or let this model train."
            )
        return {"new_head": new_head}

    @staticmethod
    def is_reranker(base_config: Mapping[str, Any]) -> bool:
        return len(classes_of(base_config)) == 1

    # Training

    def model_specs(self, model_type: str) -> dict[str, ModelSpec]:
        options = {"id2label": {0: "score"}, "label2id": {"score": 0}, "problem_type": "regression"}
        return {"": ModelSpec("AutoModelForSequenceClassification", "SEQ_CLS", options)}

    def default_epochs(self, steps_per_epoch: int) -> float:
        return self._defaults.epochs(steps_per_epoch)

    def default_learning_rate(self, config: hf.Config) -> float:
        return self._defaults.rate_for_width(config.get_text_config().hidden_size)

    @property
    def _defaults(self) -> TrainingDefaults:
        return _NEW_HEAD_DEFAULTS if self.task_config["new_head"] else self.defaults

    def init_head(
        self, model: hf.Model, tokenizer: hf.Tokenizer, examples: Callable[[], list[Example]]
    ) -> None:
        from corpusmill.objectives.text_classification import head_fitting

        head_fitting.skip_unread_positions(model)
        head_fitting.exempt_head_from_autocast(model)

    def encode(
        self, rows: pa.Table, tokenizer: hf.Tokenizer, languages: Languages | None, max_length: int
    ) -> list[Example]:
        examples = []
        queries, positives = rows[QUERY].to_pylist(), rows[DOCUMENT].to_pylist()
        negatives = _negatives(queries, positives, rows["negative"].to_pylist())
        for query, positive, others in zip(queries, positives, negatives, strict=True):
            texts = [positive, *others]
            first, *rest = _tokenize([query] * len(texts), texts, tokenizer, max_length)
            for start in range(0, len(rest), _MAX_NEGATIVES):
                pairs = [first, *rest[start : start + _MAX_NEGATIVES]]
                ids = [token for pair in pairs for token in pair["input_ids"]]
                examples.append({"input_ids": ids, "pairs": pairs})
        return examples

    def collate(self, examples: Sequence[Example], tokenizer: hf.Tokenizer) -> Tensors:
        """The inputs of each group as "GROUP/NAME", and where each example's pairs are in them."""
        pairs = [pair for example in examples for pair in example["pairs"]]
        pairs += pairs[:1] * (_GROUPS - len(pairs))  # No group may be empty.
        groups = _group_by_length(np.array([len(pair["input_ids"]) for pair in pairs]))
        places = iter(np.argsort(np.concatenate(groups)).tolist())
        batch = {"places": pad([list(islice(places, len(e["pairs"]))) for e in examples], -1)}
        for number, group in enumerate(groups):
            inputs = pad_inputs([pairs[position] for position in group], tokenizer)
            batch |= {f"{number}/{name}": tensor for name, tensor in inputs.items()}
        return batch

    def loss(self, model: Module, batch: Tensors, smoothing: float) -> Tensor:
        """The cross-entropy of a softmax over each example's documents."""
        import torch

        logits = []
        for prefix in (f"{number}/" for number in range(_GROUPS)):
            inputs = {k.removeprefix(prefix): v for k, v in batch.items() if k.startswith(prefix)}
            logits.append(model(**inputs).logits[:, 0].float())
        is_padding = batch["places"] < 0
        scores = torch.cat(logits)[batch["places"]].masked_fill(is_padding, -np.inf)
        nll = -scores.log_softmax(-1).masked_fill(is_padding, 0)
        of_all = nll.sum(1) / (~is_padding).sum(1)
        return ((1 - smoothing) * nll[:, 0] + smoothing * of_all).sum()

    def prepare_export(self, model: hf.Model, examples: Sequence[Example], max_length: int) -> None:
        # CrossEncoder would apply a sigmoid, which makes high scores equal and is no probability.
        model.config.sentence_transformers = {"activation_fn": "torch.nn.modules.linear.Identity"}
        vars(model.config).pop("sbert_ce_default_activation_function", None)

    # Prediction and scoring

    def predict(self, bundle: ModelBundle, rows: pa.Table) -> list[Answer]:
        tokenizer, limit = bundle.tokenizer, bundle.max_length
        pairs = _tokenize(rows[QUERY].to_pylist(), rows[DOCUMENT].to_pylist(), tokenizer, limit)

        def run(batch: list[Example]) -> list[Answer]:
            scores = bundle.encoder.logits(input_arrays(batch, tokenizer))[:, 0]
            return [{"prediction": score} for score in scores.tolist()]

        answers = run_in_batches(pairs, _PREDICTION_TOKENS, run)
        # Only a pair that fills `max_length` can have been cut, so no other is tokenized again.
        if full := [n for n, pair in enumerate(pairs) if len(pair["input_ids"]) >= limit]:
            texts = [rows[role].take(full) for role in self.inputs]
            cut = TokenCounter(tokenizer).too_long(texts, limit)
            for position, was_cut in zip(full, cut, strict=True):
                answers[position] = flag_truncated(answers[position], was_cut)
        return answers

    def rank(
        self, queries: Sequence[str], collection: Collection, model: SearchModel
    ) -> list[Answer]:
        candidates = bm25_search(queries, collection, CANDIDATES)
        texts = collection.texts_of(chain.from_iterable(candidates))
        pairs = [
            {QUERY: query, DOCUMENT: texts[document]}
            for query, found in zip(queries, candidates, strict=True)
            for document in found
        ]
        scored = iter(model.predict(pa.Table.from_pylist(pairs)) if pairs else ())
        answers = []
        for found in candidates:
            own = list(islice(scored, len(found)))
            answer = {"prediction": by_score(found, [each["prediction"] for each in own])}
            answers.append(flag_truncated(answer, any("truncated" in each for each in own)))
        return answers

    def scorer(self, metric: str, cases: Sequence[Case]) -> Scorer:
        if metric != "recall_at_20":
            return super().scorer(metric, cases)
        # BM25's own ranking is longer than the candidates.
        cut = [case._replace(prediction=case.prediction[:CANDIDATES]) for case in cases]
        return super().scorer("recall_at_100", cut)

    def trivial_answer(self, cases: Sequence[Case], data: FloorData) -> TrivialAnswer:
        # The documents' hashes give an order that is random, and the same in every run.
        shuffled = [Case(sorted(case.prediction), case.reference, {}) for case in cases]
        return TrivialAnswer("the candidates in random order", shuffled)


def _tokenize(
    queries: list[str], documents: list[str], tokenizer: hf.Tokenizer, max_length: int
) -> list[Example]:
    """A pair that is too long loses the end of its longer text, as in CrossEncoder."""
    encoded = tokenizer(
        queries, documents, truncation=True, max_length=max_length, return_attention_mask=False
    )
    pairs = [dict(zip(encoded, row, strict=True)) for row in zip(*encoded.values(), strict=True)]
    # Without start and end tokens, as in GPT-2, two empty texts would have no tokens at all.
    padding = {name: [0] for name in encoded} | {"input_ids": [tokenizer.pad_token_id]}
    return [pair if pair["input_ids"] else padding for pair in pairs]


def _negatives(queries: list[str], positives: list[str], given: list[list[str]]) -> list[list[str]]:
    """Each row's negatives, without the positives of its query.

    A row that has none, as validation rows mostly do, borrows the positives of other rows.
    """
    answers: dict[str, set[str]] = {}
    for query, positive in zip(queries, positives, strict=True):
        answers.setdefault(query, set()).add(positive)
    negatives = [
        [text for text in dict.fromkeys(texts) if text not in answers[query]]
        for query, texts in zip(queries, given, strict=True)
    ]
    if lacking := [row for row, texts in enumerate(negatives) if not texts]:
        documents = list(dict.fromkeys(positives))
        matches = _best_matches([queries[row] for row in lacking], documents)
        for row, found in zip(lacking, matches, strict=True):
            # The first documents fill the list if BM25 finds too few.
            texts = dict.fromkeys([*found, *documents[:CANDIDATES]])
            others = (text for text in texts if text not in answers[queries[row]])
            negatives[row] = list(islice(others, Reranking.default_hard_negatives))
    return negatives


def _best_matches(queries: list[str], documents: list[str]) -> list[list[str]]:
    with tempfile.TemporaryDirectory() as folder:
        collection = Collection([Path(folder, "documents.parquet")])
        write_shard(pa.table({DOCUMENT: documents}), collection.shards[0])
        rankings = bm25_search(queries, collection, CANDIDATES)
        texts = collection.texts_of(chain.from_iterable(rankings))
    return [[texts[document] for document in ranking] for ranking in rankings]


def _group_by_length(lengths: np.ndarray) -> list[np.ndarray]:
    """Positions in `_GROUPS` groups. Each cut is made where it saves the most padding."""
    order = np.argsort(lengths, kind="stable")
    ascending, cuts = lengths[order], [0, len(order)]
    for _ in range(_GROUPS - 1):
        savings = {
            cut: (cut - start) * (ascending[stop - 1] - ascending[cut - 1])
            for start, stop in pairwise(cuts)
            for cut in range(start + 1, stop)
        }
        cuts = sorted([*cuts, max(savings, key=savings.__getitem__)])
    return np.split(order, cuts[1:-1])
