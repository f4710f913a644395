"""Text in, text out, with an encoder-decoder model: translation, summaries, rewriting."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from corpusmill.config.languages import Languages
from corpusmill.data.roles import Roles
from corpusmill.models import hf
from corpusmill.models.generation_settings import GenerationSettings, outgrows_default_cache
from corpusmill.models.types import ModelBundle, ModelSpec, Module, Tensor, Tensors
from corpusmill.objectives.common import text_metrics
from corpusmill.objectives.common.base import IGNORED, Answer, Example, Objective
from corpusmill.objectives.common.batching import generate_in_batches, input_arrays, pad, pad_inputs
from corpusmill.objectives.common.defaults import TrainingDefaults, new_tokens_for
from corpusmill.objectives.common.overflow import Overflow, flag_truncated
from corpusmill.objectives.common.scoring import Case, FloorData, Scorer, TrivialAnswer
from corpusmill.tokenizer.encoding import decode, encode_sources, encode_targets, generation_options
from corpusmill.tokenizer.limits import position_limit
from corpusmill.tokenizer.token_counts import TokenCounter

__all__ = ["Seq2Seq"]

_PREDICTION_TOKENS = 1024
# Limits on new tokens where there are no training targets to derive one from: for an export that
# was not trained, and for an untuned base.
_UNTRAINED_NEW_TOKENS = 512
_MIN_NEW_TOKENS = 256


class Seq2Seq(Objective):
    """The `seq2seq` task. It is public: a task of your own may extend `metrics` and `scorer`."""

    version = 2
    roles = Roles(forms=(("source", "target"),), optional=("features",))
    inputs = ("source",)
    architecture = "encoder-decoder"
    metrics = ("chrf", "bleu", "rouge1", "rouge2", "rouge_l")
    settings = frozenset({"evaluate.beams", "evaluate.max_new_tokens"})
    answers_in_text = True
    drops_long_targets = True
    defaults = TrainingDefaults(steps=150, max_epochs=20)

    @classmethod
    def find_overflow(
        cls, rows: pa.Table, counter: TokenCounter, max_length: int, longest: int
    ) -> Overflow:
        sources = replace(counter, translates=True)
        counts = replace(sources, side="target").measure([rows["target"]], max_length, longest)
        too_long = counts > max_length
        counts[too_long] = 0
        return Overflow(
            cut_inputs=sources.too_long([rows["source"]], max_length),
            long_targets=too_long,
            example=rows["target"][int(too_long.argmax())].as_py(),
            longest_target=(int(counts.max()), int(counts.argmax())),
        )

    def model_specs(self, model_type: str) -> dict[str, ModelSpec]:
        return {"": ModelSpec("AutoModelForSeq2SeqLM", "SEQ_2_SEQ_LM", {})}

    def default_learning_rate(self, config: hf.Config) -> float:
        # T5 was trained with Adafactor, which left its weights large.
        return 5e-4 if "t5" in config.model_type else self.defaults.learning_rate

    def encode(
        self, rows: pa.Table, tokenizer: hf.Tokenizer, languages: Languages | None, max_length: int
    ) -> list[Example]:
        sources = encode_sources(tokenizer, rows["source"].to_pylist(), languages, max_length)
        targets = encode_targets(tokenizer, rows["target"].to_pylist(), languages)
        # A cut target would teach the model to stop in mid-sentence.
        pairs = zip(sources, targets, strict=True)
        return [{"input_ids": s, "labels": t} for s, t in pairs if len(t) <= max_length]

    def length(self, example: Example) -> int:
        return len(example["input_ids"]) + len(example["labels"])

    def loss_terms(self, example: Example) -> int:
        return len(example["labels"])

    def collate(self, examples: Sequence[Example], tokenizer: hf.Tokenizer) -> Tensors:
        labels = pad([example["labels"] for example in examples], IGNORED)
        return {**pad_inputs(examples, tokenizer), "labels": labels}

    def loss(self, model: Module, batch: Tensors, smoothing: float) -> Tensor:
        from corpusmill.objectives.common.cross_entropy import summed_cross_entropy

        inputs = dict(batch)
        # Each family derives its decoder inputs differently. Most can without computing a loss too.
        if shift := getattr(model, "prepare_decoder_input_ids_from_labels", None):
            inputs["decoder_input_ids"] = shift(inputs.pop("labels"))
        logits = model(**inputs, use_cache=False).logits
        return summed_cross_entropy(logits.flatten(0, 1), batch["labels"].flatten(), smoothing)

    def prepare_export(self, model: hf.Model, examples: Sequence[Example], max_length: int) -> None:
        # The limit is saved with the model, so that plain `generate` stops where evaluation did.
        settings, positions = model.generation_config, position_limit(model.config, "decoder")
        if examples:
            longest = max(len(example["labels"]) for example in examples)
            # The decoder's start token does not count against a target's `max_length`.
            limit = new_tokens_for(longest, max_length + 1)
        else:
            limit = settings.max_new_tokens or min(max_length - 1, _UNTRAINED_NEW_TOKENS)
        settings.max_new_tokens, settings.max_length = min(limit, positions or limit), None
        if outgrows_default_cache(model.config):
            settings.use_cache = False  # Plain `generate` would fail. Ours brings its own cache.

    def predict(self, bundle: ModelBundle, rows: pa.Table) -> list[Answer]:
        runtime, tokenizer = bundle.seq2seq, bundle.tokenizer
        languages, max_length = bundle.languages, bundle.max_length
        requested, saved = self.task_config.get("answering", {}), runtime.generation_settings
        new_tokens = requested.get("max_new_tokens") or saved.max_new_tokens
        beams = requested.get("beams") or saved.beams
        options = {"num_beams": beams, **generation_options(tokenizer, languages)}

        def generate(limit: int, examples: list[Example]) -> list[tuple[str, bool]]:
            batch = input_arrays(examples, tokenizer)
            generated = runtime.generate(batch, {**options, "max_new_tokens": limit})
            stopped = [_stopped_at_limit(ids, limit, saved) for ids in generated]
            return list(zip(decode(tokenizer, generated), stopped, strict=True))

        sources = encode_sources(tokenizer, rows["source"].to_pylist(), languages, max_length)
        limits = [new_tokens or _new_tokens_by_source(len(ids), max_length) for ids in sources]
        if positions := position_limit(runtime.config, "decoder"):
            limits = [min(limit, positions) for limit in limits]
        outputs = generate_in_batches(sources, limits, _PREDICTION_TOKENS // beams, generate)
        counter = TokenCounter(tokenizer, "source", languages, translates=True)
        cut_inputs = counter.too_long([rows["source"]], max_length)
        return [
            flag_truncated({"prediction": text}, cut or stopped)
            for (text, stopped), cut in zip(outputs, cut_inputs, strict=True)
        ]

    def cases(self, rows: pa.Table) -> list[tuple[int, Any]]:
        """One case for each distinct source, with all its targets as references."""
        pooled: dict[str, tuple[int, list[str]]] = {}
        pairs = zip(rows["source"].to_pylist(), rows["target"].to_pylist(), strict=True)
        for position, (source, target) in enumerate(pairs):
            references = pooled.setdefault(source, (position, []))[1]
            if target not in references:
                references.append(target)
        return list(pooled.values())

    def scorer(self, metric: str, cases: Sequence[Case]) -> Scorer:
        return text_metrics.scorer(metric, cases)

    def trivial_answer(self, cases: Sequence[Case], data: FloorData) -> TrivialAnswer:
        sources = (given["source"] for given in data.inputs)
        copied = [case._replace(prediction=text) for case, text in zip(cases, sources, strict=True)]
        return TrivialAnswer("copying the source", copied)

    def are_right(self, cases: Sequence[Case]) -> list[bool]:
        equal = [_spaced(c.prediction) in map(_spaced, c.reference) for c in cases]
        if self.reported_metrics()[0] in Seq2Seq.metrics:
            return equal
        # A plug-in's metric may accept more: whatever it scores as well as the reference itself.
        ideal = self.error_scores([case._replace(prediction=case.reference[0]) for case in cases])
        errors = zip(equal, self.error_scores(cases), ideal, strict=True)
        return [same or error <= least for same, error, least in errors]

    def signatures(self, cases: Sequence[Case]) -> dict[str, str]:
        return text_metrics.signatures(cases)


def _spaced(text: str) -> str:
    """The text without differences that nobody sees: of white space, and of Unicode form."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def _new_tokens_by_source(source_length: int, max_length: int) -> int:
    return max(new_tokens_for(source_length, max_length), min(max_length - 1, _MIN_NEW_TOKENS))


def _stopped_at_limit(generated: list[int], limit: int, settings: GenerationSettings) -> bool:
    """`generated` begins with the decoder's start token, which may be the end token too."""
    # BART and Marian force an end token at the last position, so that one does not count.
    unforced = limit - (settings.forced_last is not None)
    return len(generated) > limit and set(settings.ends).isdisjoint(generated[1 : 1 + unforced])
