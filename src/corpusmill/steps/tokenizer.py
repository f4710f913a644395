"""The tokenizer step: trains on the word counts, and fits the model's tokenizer to the corpus."""

import logging
from pathlib import Path
from typing import Any

from corpusmill.digests import digest_file
from corpusmill.errors import InputError
from corpusmill.report.lengths import truncation
from corpusmill.steps.base import Inputs, Step
from corpusmill.steps.prepared import PreparedData
from corpusmill.steps.vocab import COUNTS_FILE, VOCAB_FILES, load_vocab
from corpusmill.store import Artifact, Key, write_json

logger = logging.getLogger(__name__)

MODEL_TOKENIZER = "tokenizer"
"""The sub-folder with the tokenizer that the model gets. A recipe without `model` has none."""
TRAINED_TOKENIZER = "trained"
_REPORT = "report.json"


class TokenizerStep(Step):
    kind = "tokenizer"

    @property
    def needs(self) -> tuple[str, ...]:
        return ("transform", "vocab")

    def key(self, inputs: Inputs) -> Key:
        data = PreparedData(inputs["transform"])
        recipe = self.recipe
        settings: dict[str, Any] = {
            "tokenizer": recipe.tokenizer.model_dump(mode="json", exclude={"model"}),
            "corpora": data.corpora,
            "specials": data.specials(),
        }
        digests = {
            "the training data": data.artifact.digest("train"),
            "the word counts": inputs["vocab"].digest(COUNTS_FILE),
        }
        if recipe.tokenizer.type == "word":
            digests["the vocabulary"] = inputs["vocab"].digest(*VOCAB_FILES)
        if recipe.model:
            settings["task"] = [recipe.objective.architecture, recipe.objective.cuts_long_rows()]
            settings["model"] = recipe.model.model_dump(include={"config", "max_length"})
            settings["data"] = {
                name: corpus.model_dump(include={"languages"})
                for name, corpus in recipe.data.items()
            }
        if self.job.base:
            digests["the base model"] = self.job.base.digest
        return Key(
            self.kind,
            version=2,
            settings=settings,
            inputs=digests,
            files=[(str(path), digest_file(path)) for path in recipe.tokenizer.files().values()],
            libraries=("sentencepiece", "tokenizers", "transformers"),
        )

    def build(self, folder: Path, inputs: Inputs) -> None:
        from corpusmill.tokenizer.building import Builder, ModelNeeds
        from corpusmill.tokenizer.fit import measure_corpora
        from corpusmill.tokenizer.words import read_words

        recipe, settings = self.recipe, self.recipe.tokenizer
        data = PreparedData(inputs["transform"])
        needs = None
        if recipe.model:
            needs = ModelNeeds.load(
                architecture=recipe.objective.architecture,
                base=self.job.base.folder() if self.job.base else None,
                config=recipe.model.config,
                languages={name: corpus.languages for name, corpus in recipe.data.items()},
                max_length=recipe.model.max_length,
            )
        words = read_words(inputs["vocab"].folder / COUNTS_FILE, settings.temperature)
        vocabulary = load_vocab(inputs["vocab"]).tokens if settings.type == "word" else []
        builder = Builder(settings, words, data.specials(), needs)
        trained = builder.train(folder / TRAINED_TOKENIZER, vocabulary)
        built = {
            "base": needs.base if needs else None,
            "trained": trained,
            "model": builder.fit_to_model(folder / MODEL_TOKENIZER),
        }
        sizes = {name: None if found is None else len(found) for name, found in built.items()}
        limit = builder.length_limit if recipe.objective.cuts_long_rows() else None
        report = {
            "mode": settings.mode,
            "size": sizes,
            "added": builder.added,
            "notes": builder.notes,
            "fit": list(measure_corpora(data, built, limit)),
        }
        write_json(folder / _REPORT, report)

    def check(self, output: Artifact) -> None:
        report = output.read_json(_REPORT)
        for note in (*report["notes"], *truncation(report)):
            logger.warning("%s", note)
        limit = self.recipe.checks.max_unknown
        faults = [
            f"{fit['unknown_rate']:.1%} of the {fit['side']} tokens of '{fit['corpus']}' are "
            "unknown to the model's tokenizer"
            + (f", which lacks {shown}" if (shown := " ".join(fit["unknown_characters"])) else "")
            + "."
            for fit in report["fit"]
            if fit["tokenizer"] == "model" and limit is not None and fit["unknown_rate"] > limit
        ]
        if faults:
            raise InputError(
                "\n".join(faults) + f"\n{self._cure()}, or raise `checks.max_unknown` from {limit}."
            )

    def _cure(self) -> str:
        settings = self.recipe.tokenizer
        if settings.mode == "keep":
            return "Set `tokenizer.mode: extend` to add what is missing"
        if settings.mode == "extend" or settings.model:
            return "Set `tokenizer.mode: replace`, without a `model` of your own"
        if settings.type == "word":
            return "Keep more words with `vocab.min_freq` and `vocab.top_k`"
        return "Set `tokenizer.byte_fallback: true`"
