"""The tokenizer step: trains on the word counts, and fits the model's tokenizer to the corpus."""

import logging
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from corpusmill.data.prepared import PreparedData
from corpusmill.inference.export_config import ExportConfig
from corpusmill.objectives.causal_lm import CausalLM
from corpusmill.objectives.question_answering import QuestionAnswering
from corpusmill.report.lengths import too_many_dropped, truncation
from corpusmill.report.unwritable import check_targets
from corpusmill.steps.base import Inputs, Step
from corpusmill.steps.vocab import COUNTS_FILE, SPACES_FILE
from corpusmill.store import Artifact, Key, link_or_copy, write_json
from corpusmill.utils.digests import digest_file
from corpusmill.utils.errors import InputError
from corpusmill.vocab.stored import VOCAB_FILES, load_vocab

logger = logging.getLogger(__name__)

MODEL_TOKENIZER = "tokenizer"
"""The sub-folder with the tokenizer that the model gets. A recipe without `model` has none."""
TRAINED_TOKENIZER = "trained"
_REPORT = "report.json"


class TokenizerStep(Step):
    """What the training rows decide is cached on its own, so that test rows can change freely."""

    kind = "tokenizer"

    @property
    def needs(self) -> tuple[str, ...]:
        return ("transform", "vocab")

    def key(self, inputs: Inputs) -> Key:
        key = replace(self._fitting_key(inputs), step=self.kind)
        if not self._counts_held_out_rows:
            return key
        recipe, data = self.recipe, inputs["transform"]
        transforms = {c: recipe.pipe(c).shipped().fingerprint("fixed") for c in recipe.data}
        rows = {"the validation rows": data.digest("valid"), "the test rows": data.digest("test")}
        settings = {**key.settings, "transforms": transforms}
        return replace(key, settings=settings, inputs={**key.inputs, **rows})

    @property
    def _counts_held_out_rows(self) -> bool:
        task = self.recipe.objective
        can_lose_text = task.cuts_long_rows() or issubclass(task, CausalLM | QuestionAnswering)
        return bool(self.recipe.model) and can_lose_text

    @cached_property
    def _base_export(self) -> ExportConfig | None:
        base = self.job.base
        return ExportConfig.read(base.config_folder()) if base and base.card_digest else None

    def _fitting_key(self, inputs: Inputs) -> Key:
        data = PreparedData(inputs["transform"])
        recipe = self.recipe
        settings: dict[str, Any] = {
            "tokenizer": recipe.tokenizer.model_dump(mode="json", exclude={"model"}),
            "corpora": data.corpora,
            "specials": data.specials(),
        }
        digests = {
            "the training data": data.artifact.digest("train"),
            "the word counts": inputs["vocab"].digest(COUNTS_FILE, SPACES_FILE),
        }
        if recipe.tokenizer.type == "word":
            digests["the vocabulary"] = inputs["vocab"].digest(*VOCAB_FILES)
        if recipe.model:
            task = recipe.objective
            settings["task"] = [recipe.task, task.version, task.architecture, task.cuts_long_rows()]
            settings["train"] = bool(recipe.train)
            settings["model"] = recipe.model.model_dump(include={"config", "max_length"})
            settings["data"] = {
                name: corpus.model_dump(include={"languages"})
                for name, corpus in recipe.data.items()
            }
        if self.job.base:
            digests["the base model"] = self.job.base.digest
        return Key(
            "fitted-tokenizer",
            version=4,
            settings=settings,
            inputs=digests,
            files=[(str(path), digest_file(path)) for path in recipe.tokenizer.files().values()],
            libraries=("sentencepiece", "tokenizers", "transformers"),
        )

    def files(self) -> list[Path]:
        return list(self.recipe.tokenizer.files().values())

    def build(self, folder: Path, inputs: Inputs) -> None:
        fitted = self.cached(self._fitting_key(inputs), lambda into: self._fit(into, inputs))
        for name in fitted.files.keys() - {_REPORT}:
            link_or_copy(fitted.folder / name, folder / name)
        report = fitted.read_json(_REPORT)
        if self._counts_held_out_rows:
            from transformers import AutoTokenizer

            from corpusmill.preprocessing.long_rows import LongRows

            tokenizer = AutoTokenizer.from_pretrained(folder / MODEL_TOKENIZER)
            rows = LongRows(self.recipe, PreparedData(inputs["transform"]), tokenizer)
            for split in ("valid", "test"):
                report["lengths"]["splits"] += rows.count(split, report["lengths"]["max_length"])
        write_json(folder / _REPORT, report)

    def _fit(self, folder: Path, inputs: Inputs) -> None:
        from corpusmill.preprocessing.long_rows import refuse_impossible_length
        from corpusmill.tokenizer.building import Builder, ModelNeeds
        from corpusmill.tokenizer.fit import measure_corpora

        recipe, settings = self.recipe, self.recipe.tokenizer
        data = PreparedData(inputs["transform"])
        needs = None
        if recipe.model:
            needs = ModelNeeds.load(
                architecture=recipe.objective.architecture,
                base=self.job.base.folder() if self.job.base else None,
                config=recipe.model.config,
                languages={name: corpus.languages for name, corpus in recipe.data.items()},
            )
            if issubclass(recipe.objective, CausalLM):
                # It refuses an encoder, whose tokenizer could not measure the responses.
                CausalLM({}).model_specs(needs.config.model_type)
            # The first release exported lengths beyond the model's, and those must stay usable.
            if not (self._base_export and self._base_export.max_length == recipe.model.max_length):
                refuse_impossible_length(recipe, needs.base, needs.config)
        counts = inputs["vocab"].folder / COUNTS_FILE
        spaces = inputs["vocab"].read_json(SPACES_FILE)
        vocabulary = load_vocab(inputs["vocab"]).tokens if settings.type == "word" else []
        builder = Builder.from_counts(settings, counts, spaces, data.specials(), needs)
        trained = builder.train(folder / TRAINED_TOKENIZER, vocabulary)
        built = {
            "base": needs.base if needs else None,
            "trained": trained,
            "model": builder.fit_to_model(folder / MODEL_TOKENIZER),
        }
        sizes = {name: None if found is None else len(found) for name, found in built.items()}
        lengths = self._fit_lengths(folder, data, built["model"], needs.config) if needs else {}
        limit = lengths.get("max_length") if recipe.objective.cuts_long_rows() else None
        report = {
            "mode": settings.mode,
            "size": sizes,
            "added": builder.added,
            "notes": builder.notes,
            "fit": list(measure_corpora(data, built, limit)),
            "lengths": lengths,
        }
        write_json(folder / _REPORT, report)

    def _fit_lengths(
        self, folder: Path, data: PreparedData, tokenizer: Any, config: Any
    ) -> dict[str, Any]:
        """Save what training needs to know about lengths, and return the report's part."""
        from corpusmill.preprocessing.long_rows import LongRows
        from corpusmill.tokenizer import limits

        assert self.recipe.model
        rows = LongRows(self.recipe, data, tokenizer)
        max_length = rows.max_length(config, self._base_export)
        counts = rows.count("train", max_length)
        input_limit = limits.input_limit(tokenizer, config)
        output_limit, overrides = limits.position_limit(config, "decoder"), {}
        if limits.can_grow(self.recipe.model.config, config):
            if max_length > (input_limit or 0):
                output_limit, overrides = max_length, limits.positions_for(max_length, config)
            input_limit = None
        translates = self.recipe.objective.architecture == "encoder-decoder"
        if translates and output_limit and rows.longest_target_tokens > output_limit:
            raise InputError(
                f"model: It writes at most {output_limit} tokens, and a training target has "
                f"{rows.longest_target_tokens}. Drop such rows with `filtertoolong`, or set "
                f"`model.max_length: {output_limit}`."
            )
        lengths = limits.Lengths(
            max_length=max_length, config=overrides, longest_target=rows.longest_target
        )
        lengths.save(folder / MODEL_TOKENIZER)
        return {
            "max_length": max_length,
            "input_limit": input_limit,
            "output_limit": output_limit,
            "splits": counts,
        }

    def check(self, output: Artifact) -> None:
        report = output.read_json(_REPORT)
        for note in (*report["notes"], *truncation(report)):
            logger.warning("%s", note)
        limit = self.recipe.checks.max_unknown
        errors = [
            f"{fit['unknown_rate']:.1%} of the {fit['side']} tokens of '{fit['corpus']}' are "
            "unknown to the model's tokenizer"
            + (f", which lacks {shown}" if (shown := " ".join(fit["unknown_characters"])) else "")
            + "."
            for fit in report["fit"]
            if fit["tokenizer"] == "model" and limit is not None and fit["unknown_rate"] > limit
        ]
        if errors:
            raise InputError(
                "\n".join(errors) + f"\n{self._hint()}, or raise `checks.max_unknown` from {limit}."
            )
        check_targets(report, self.recipe)
        self._check_new_tokens(report["lengths"].get("output_limit"))
        if dropped := list(too_many_dropped(report, self.recipe.checks.max_dropped)):
            raise InputError("\n".join(dropped))

    def _check_new_tokens(self, positions: int | None) -> None:
        wanted = self.recipe.evaluate.max_new_tokens
        if not (wanted and positions):
            return
        # A decoder's prompt takes at least one of its positions.
        limit = positions - (self.recipe.objective.architecture == "decoder")
        if wanted <= limit:
            return
        inherited = self._base_export.task_config.get("answering", {}) if self._base_export else {}
        if wanted != inherited.get("max_new_tokens"):
            raise InputError(
                f"evaluate.max_new_tokens: {wanted} is more than the {limit} tokens that this "
                "model can write. Lower it, or leave it out."
            )

    def _hint(self) -> str:
        settings = self.recipe.tokenizer
        if settings.mode == "keep":
            return "Set `tokenizer.mode: extend` to add what is missing"
        if settings.mode == "extend" or settings.model:
            return "Set `tokenizer.mode: replace`, without a `model` of your own"
        if settings.type == "word":
            return "Keep more words with `vocab.min_freq` and `vocab.top_k`"
        return "Set `tokenizer.byte_fallback: true`"
