"""Direct preference optimisation (DPO), against margins that the reference step has stored."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from corpusmill.config.languages import Languages
from corpusmill.data.roles import ANSWER_ROLES, PREFERENCE_ROLES
from corpusmill.models import hf
from corpusmill.models.types import ModelBundle, Module, Tensor, Tensors
from corpusmill.objectives.causal_lm import CausalLM
from corpusmill.objectives.causal_lm.explaining import prompt_field
from corpusmill.objectives.causal_lm.next_tokens import RowEncoder
from corpusmill.objectives.common import scoring
from corpusmill.objectives.common.base import Answer, Example
from corpusmill.objectives.common.batching import as_tensors, run_in_batches
from corpusmill.objectives.common.defaults import TrainingDefaults
from corpusmill.objectives.common.explaining import Field
from corpusmill.objectives.common.overflow import Overflow, flag_truncated
from corpusmill.objectives.common.scoring import Case, FloorData, Scorer, TrivialAnswer
from corpusmill.objectives.preference import metrics, pairs
from corpusmill.objectives.preference.packing import pair_arrays
from corpusmill.objectives.preference.reference import ReferenceMargins
from corpusmill.tokenizer.token_counts import TokenCounter

_DEFAULT_BETA = 0.1
_TOKENS_AT_ONCE = 4096
_BITS = ("chosen_bits", "rejected_bits")
_BITS_PER_BYTE = ("chosen_bits_per_byte", "rejected_bits_per_byte")


class Preference(CausalLM):
    """A row has its prompt in `messages`, and a list of one turn in `chosen` and in `rejected`."""

    version = 2
    roles = PREFERENCE_ROLES
    inputs = ("messages", "tools")
    metrics = (*metrics.ACCURACIES, "bits_per_byte")
    lower_is_better = frozenset({"bits_per_byte"})
    settings = CausalLM.settings - {"train.merge", "evaluate.answer_pattern"} | {"train.beta"}
    # A long run of DPO makes both answers less likely, so it gets few epochs and a low rate.
    defaults = TrainingDefaults(
        steps=50,
        min_epochs=1,
        max_epochs=3,
        max_batch_size=16,
        learning_rate=5e-6,
        short_run=300,
        max_short_run_factor=10,
    )

    def __init__(self, task_config: Mapping[str, Any]) -> None:
        super().__init__(task_config)
        self._reference: ReferenceMargins | None = None
        self._beta = _DEFAULT_BETA

    @classmethod
    def cuts_long_rows(cls) -> bool:
        return False

    @classmethod
    def former_keys(cls, rows: pa.Table, trained_with: Sequence[str]) -> list[pa.Table]:
        return []

    @classmethod
    def find_overflow(
        cls, rows: pa.Table, counter: TokenCounter, max_length: int, longest: int
    ) -> Overflow:
        return pairs.long_pairs(rows, counter.tokenizer, max_length)

    # Training

    def use_reference(self, reference: ReferenceMargins, beta: float | None) -> None:
        """Only training needs these two. In the task config, they would change scoring's keys."""
        self._reference, self._beta = reference, beta or _DEFAULT_BETA

    def default_batch_size(self, mean_length: float) -> int:
        return self.defaults.max_batch_size

    def default_learning_rate(self, config: hf.Config) -> float:
        width = config.get_text_config().hidden_size
        return float(np.clip(self.defaults.learning_rate * 768 / width, 5e-7, 1e-4))

    def encode(
        self, rows: pa.Table, tokenizer: hf.Tokenizer, languages: Languages | None, max_length: int
    ) -> list[Example]:
        found = pairs.turn_pairs(rows, tokenizer)
        return [pairs.example_of(pair) for pair in found if pairs.fits(pair, max_length)]

    def shown_sequences(self, example: Example) -> list[tuple[str, list[int], list[bool]]]:
        shown = map(super().shown_sequences, example["sides"])
        return [(role, *one[1:]) for role, [one] in zip(ANSWER_ROLES, shown, strict=True)]

    def shares_prefixes(self, model: Module) -> bool:
        """`pair_arrays` shares them in its own way, within a single pass."""
        return False

    def loss_terms(self, example: Example) -> int:
        return 1

    def collate(self, examples: Sequence[Example], tokenizer: hf.Tokenizer) -> Tensors:
        assert self._reference
        arrays = pair_arrays(examples, tokenizer, only_differences=True)
        return as_tensors({**arrays, "reference": self._reference.of(examples)})

    def loss(self, model: Module, batch: Tensors, smoothing: float) -> Tensor:
        from corpusmill.objectives.preference.log_probs import dpo_loss, margins

        return dpo_loss(margins(model, batch) - batch["reference"], self._beta, smoothing)

    def rounding_factor(self, examples: Sequence[Example]) -> float:
        """The loss adds up the rounding of all tokens, where other tasks take the mean."""
        return 1 + 3 * self._beta * math.sqrt(max(map(self.length, examples), default=0))

    def reference_margins(
        self, model: Module, tokenizer: hf.Tokenizer, examples: Sequence[Example]
    ) -> np.ndarray:
        run = partial(_log_probs, model, tokenizer, only_differences=True)
        chosen, rejected = np.array(run_in_batches(examples, _TOKENS_AT_ONCE, run)).T
        return np.asarray(chosen - rejected)

    # Scoring

    @property
    def scores_answers(self) -> bool:
        return False

    def evaluate(self, bundle: ModelBundle, rows: pa.Table) -> list[Answer]:
        """The model prefers the answer that takes it fewer bits per byte. It generates nothing."""
        found = pairs.turn_pairs(rows, bundle.tokenizer)
        fitting = np.array([pairs.fits(pair, bundle.max_length) for pair in found], bool)
        examples = [pairs.example_of(found[n], scored_only=True) for n in np.flatnonzero(fitting)]
        run = partial(_log_probs, bundle.model, bundle.tokenizer, only_differences=False)
        nats = np.empty((len(rows), 2))
        nats[fitting] = -np.reshape(run_in_batches(examples, _TOKENS_AT_ONCE, run), (-1, 2))
        if not fitting.all():
            nats[~fitting] = self._nats_in_windows(bundle, rows.filter(~fitting))
        # As for causal-lm, a byte that the tokenizer has no token for costs 8 bits.
        bits = nats / math.log(2) + [[8 * turn.unknown_bytes for turn in pair] for pair in found]
        sizes = [list(map(metrics.byte_count, texts.values())) for _, texts in self.cases(rows)]
        answers = []
        for own, per_byte, fits in zip(bits, bits / sizes, fitting, strict=True):
            answer = metrics.verdict(round(per_byte[1] - per_byte[0], 6))
            answer |= zip((*_BITS, *_BITS_PER_BYTE), map(float, (*own, *per_byte)), strict=True)
            answers.append(flag_truncated(answer, not fits))
        return answers

    def _nats_in_windows(self, bundle: ModelBundle, rows: pa.Table) -> np.ndarray:
        """Long pairs are scored too, so that models with different limits face the same ones."""
        encoder, language_model = RowEncoder(bundle.tokenizer), CausalLM(self.task_config)
        columns = []
        for role in ANSWER_ROLES:
            scored = encoder.dialogues(pairs.conversations(rows, role), bundle.max_length)
            results = language_model.likelihoods(bundle, [row.examples for row in scored])
            columns.append([measures["loss"] for measures, _ in results])
        return np.transpose(columns)

    def cases(self, rows: pa.Table) -> list[tuple[int, Any]]:
        answers = rows.select(ANSWER_ROLES).to_pylist()
        texts = ({role: metrics.answer_text(row[role]) for role in row} for row in answers)
        return list(enumerate(texts))

    def check_references(self, corpus: str, rows: pa.Table) -> None:
        """Any pair can be scored."""

    def reported_metrics(self) -> tuple[str, ...]:
        return self.metrics

    def deciding_metric(self, cases: Sequence[Case]) -> str:
        return self.metrics[0]

    def scorer(self, metric: str, cases: Sequence[Case]) -> Scorer:
        if metric != "bits_per_byte":
            return metrics.accuracy_scorer(metric, cases)
        # The floor and the baseline are no language models, and get no score.
        bits = [case.measures.get("chosen_bits", np.nan) for case in cases]
        return scoring.ratio(bits, [metrics.byte_count(c.reference["chosen"]) for c in cases])

    def signatures(self, cases: Sequence[Case]) -> dict[str, str]:
        lengths = "balanced by length" if metrics.can_balance(cases) else "not balanced by length"
        return {"preference_accuracy": f"fewer bits per byte, {lengths}"}

    def trivial_answer(self, cases: Sequence[Case], data: FloorData) -> TrivialAnswer:
        return TrivialAnswer("no preference", [metrics.answered(case, 0) for case in cases])

    def are_right(self, cases: Sequence[Case]) -> list[bool]:
        return [case.measures.get(metrics.CREDIT) == 1 for case in cases]

    def error_scores(self, cases: Sequence[Case]) -> list[float]:
        chosen, rejected = (scoring.measured(cases, name) for name in _BITS_PER_BYTE)
        return list(chosen - rejected)

    def order_of_errors(self) -> str:
        return "The pairs whose rejected answer the model prefers most clearly come first."

    def explain(self, given: Mapping[str, Any], case: Case) -> list[Field]:
        answered = [*given["messages"], {"role": "assistant", "content": ""}]
        return [
            prompt_field(answered),
            *(Field(role, case.reference[role]) for role in ANSWER_ROLES),
            *(Field(name, case.measures[name]) for name in _BITS_PER_BYTE),
        ]


def _log_probs(
    model: Module, tokenizer: hf.Tokenizer, examples: list[Example], *, only_differences: bool
) -> list[list[float]]:
    from corpusmill.models.runtimes.torch_runtime import tensors_for
    from corpusmill.objectives.preference.log_probs import answer_log_probs

    arrays = pair_arrays(examples, tokenizer, only_differences=only_differences)
    return answer_log_probs(model, tensors_for(model, arrays)).tolist()
