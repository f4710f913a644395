"""The tokenizer step: trains on the word counts, and fits the model's tokenizer to the corpus."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from corpusmill.data.prepared import COLLECTION, PreparedData
from corpusmill.inference.export_config import ExportConfig
from corpusmill.models import own_code
from corpusmill.models.pretrained import load_tokenizer
from corpusmill.report.tokenizer_checks import check_tokenizer
from corpusmill.steps.base import Inputs, Step
from corpusmill.steps.vocab import COUNTS_FILE, SPACES_FILE
from corpusmill.store import Artifact, Key, link_or_copy, write_json
from corpusmill.tokenizer.tool_template import ToolTemplate
from corpusmill.utils.digests import digest_file
from corpusmill.utils.errors import InputError
from corpusmill.vocab.stored import VOCAB_FILES, load_vocab

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

MODEL_TOKENIZER = "tokenizer"
"""The sub-folder with the tokenizer that the model gets. A recipe without `model` has none."""
TRAINED_TOKENIZER = "trained"
_REPORT = "report.json"
_ADAPTED_TEMPLATE = (
    "The base's chat template does not show tools and their calls as JSON, so the model gets one "
    "that does, which ships in the export. `corpusmill preview --tokens` shows what it writes."
)


class TokenizerStep(Step):
    """The fitted tokenizer is a sub-artifact, so a change to the test rows does not retrain it."""

    kind = "tokenizer"
    needs = ("transform", "vocab")

    def key(self, inputs: Inputs) -> Key:
        key = replace(self._fitting_key(inputs), step=self.kind)
        if not self._counts_held_out_rows:
            return key
        recipe, data = self.recipe, inputs["transform"]
        transforms = {c: recipe.pipe(c).for_inference().fingerprint("fixed") for c in recipe.data}
        rows = {"the validation rows": data.digest("valid"), "the test rows": data.digest("test")}
        if recipe.objective.roles.are_for_search:
            rows["the documents"] = data.digest(COLLECTION)
        settings = {**key.settings, "transforms": transforms}
        return replace(key, settings=settings, inputs={**key.inputs, **rows})

    @property
    def _counts_held_out_rows(self) -> bool:
        """Whether the report counts the validation and test rows that are too long."""
        return bool(self.recipe.model) and self.recipe.objective.can_lose_text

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
            if task.cuts_long_rows() and "model.stride" in task.settings:
                # This decides which rows the report counts as cut.
                settings["windows"] = bool(recipe.train) or recipe.model.stride is not None
            if recipe.model.trust_remote_code:
                settings["model"]["trust_remote_code"] = True
            if recipe.model.template_arguments:
                settings["model"]["template_arguments"] = recipe.model.template_arguments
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
            from corpusmill.preprocessing.long_rows import LongRows

            with own_code.consent_of(self.recipe.model):
                tokenizer = load_tokenizer(folder / MODEL_TOKENIZER)
            rows = LongRows(self.recipe, PreparedData(inputs["transform"]), tokenizer)
            for split in ("valid", "test", COLLECTION):
                report["lengths"]["splits"] += rows.count(split, report["lengths"]["max_length"])
            if PreparedData(inputs["transform"]).uses_tools:
                template = ToolTemplate(tokenizer)
                template.check_tokenizer()
                if template.is_adapted:
                    report["notes"].append(_ADAPTED_TEMPLATE)
        write_json(folder / _REPORT, report)

    def _fit(self, folder: Path, inputs: Inputs) -> None:
        from corpusmill.preprocessing.long_rows import refuse_impossible_length
        from corpusmill.tokenizer.building import Builder, ModelNeeds
        from corpusmill.tokenizer.fit import measure_corpora

        recipe, settings = self.recipe, self.recipe.tokenizer
        data = PreparedData(inputs["transform"])
        needs = None
        if recipe.model:
            base = self.job.base.folder() if self.job.base else None
            trusted = bool(recipe.model.trust_remote_code)
            if base and not trusted and own_code.exported_with_code(base):
                raise own_code.refusal(base)
            needs = ModelNeeds.load(
                architecture=recipe.objective.architecture,
                base=base,
                config=recipe.model.config,
                languages={name: corpus.languages for name, corpus in recipe.data.items()},
                trust_remote_code=trusted,
            )
            needs = replace(needs, template_arguments=recipe.model.template_arguments)
            recipe.objective.check_model_type(needs.config.model_type)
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
        sizes = {name: None if each is None else len(each) for name, each in built.items()}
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
        self, folder: Path, data: PreparedData, tokenizer: Any, config: PreTrainedConfig
    ) -> dict[str, Any]:
        """Save the length limits for training, and return the report's `lengths` section."""
        from corpusmill.preprocessing.long_rows import LongRows
        from corpusmill.tokenizer import limits

        assert self.recipe.model
        rows = LongRows(self.recipe, data, tokenizer)
        max_length = rows.max_length(config, self._base_export)
        counts = rows.count("train", max_length)
        input_limit = limits.input_limit(tokenizer, config)
        output_limit, overrides = limits.position_limit(config, "decoder"), {}
        if limits.can_add_positions(self.recipe.model.config, config):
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
        check_tokenizer(output.read_json(_REPORT), self.recipe, self._base_export)
