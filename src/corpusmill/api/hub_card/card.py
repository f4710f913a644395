"""Writes the card: YAML metadata for the Hub, and Markdown for people.

People publish it. So it picks what it shows from a model's record, which also has paths, queries
and all settings, and never copies a part of that record whole.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import EvalResult, ModelCardData

from corpusmill.api.hub_card.formats import ShippedFormat
from corpusmill.api.hub_card.scores import Score
from corpusmill.api.hub_card.search_snippet import SEARCH_PROGRAMS
from corpusmill.api.hub_card.snippet import snippet
from corpusmill.api.hub_card.snippet_transforms import IN_PLAIN_PYTHON, Saved
from corpusmill.evaluation.twin_note import twin_note
from corpusmill.inference.export_config import ExportConfig
from corpusmill.inference.fingerprint import fingerprint
from corpusmill.models.formats import TORCH, runtime_of
from corpusmill.objectives.text_classification.calibration import Calibration
from corpusmill.report.content import Cell, Table, counted, percent
from corpusmill.report.rendering import escaped, table_lines

Record = Mapping[str, Any]
"""The content of `model_card.yaml`. It is empty for a folder."""

_PIPELINE_TAGS = {
    "text-classification": "text-classification",
    "token-classification": "token-classification",
    "question-answering": "question-answering",
    "masked-lm": "fill-mask",
    "causal-lm": "text-generation",
    "preference": "text-generation",
    "embedding": "sentence-similarity",
    "reranking": "text-ranking",
}
_SPLITS = ("train", "valid", "test")
_MAX_CLASSES = 200


def hub_card(
    folder: Path,
    record: Record,
    scores: Sequence[Score] = (),
    version: int | None = None,
    formats: Sequence[ShippedFormat] = (),
) -> str:
    config = ExportConfig.read(folder)
    name = record.get("name") or "Model"
    blocks = [
        f"---\n{_metadata(name, config, record, scores).to_yaml()}\n---",
        f"# {escaped(name)}" + (f", version {version}" if version else ""),
        " ".join(_introduction(config, record)),
        *_scores(scores, record),
        *_formats(formats),
        *_data(config, record),
        *_transforms(config),
        *_confidence(config),
        *_usage(folder, config),
        *_classes(config),
    ]
    return "\n\n".join(blocks) + "\n"


def _metadata(
    name: str, config: ExportConfig, record: Record, scores: Sequence[Score]
) -> ModelCardData:
    pipeline = _PIPELINE_TAGS.get(config.task)
    results = [
        EvalResult(
            task_type=pipeline or config.task,
            # The Hub would link a type such as "squad" to its own data set of that name.
            dataset_type="custom",
            dataset_name=score.corpus,
            dataset_config=score.corpus,
            dataset_split="test",
            metric_type=score.metric,
            metric_value=score.value,
        )
        for score in scores
    ]
    return ModelCardData(
        model_name=name if results else None,
        eval_results=results or None,
        library_name=_library(config),
        pipeline_tag=pipeline,
        base_model=_hub_name(record.get("base")),
        language=_languages(config) or None,
        tags=["corpusmill", config.task],
    )


def _library(config: ExportConfig) -> str:
    return "sentence-transformers" if config.task in SEARCH_PROGRAMS else "transformers"


def _languages(config: ExportConfig) -> list[str]:
    """The Hub accepts only ISO 639 codes, so `de_DE` becomes `de`."""
    pairs = [corpus.languages for corpus in config.corpora.values() if corpus.languages]
    codes = {re.split("[_-]", code)[0].lower() for p in pairs for code in (p.source, p.target)}
    return sorted(code for code in codes if re.fullmatch("[a-z]{2,3}", code))


def _hub_name(model: Record | None) -> str | None:
    """None unless the model came from the Hub. The first release has the commit as its digest."""
    if model and (model.get("commit") or re.fullmatch("[0-9a-f]{40}", model["digest"])):
        return str(model["name"])
    return None


def _model_name(model: Record) -> str:
    is_registered = re.fullmatch(r"[^/\\]+@[^/\\]+", model["name"])
    return escaped(model["name"]) if _hub_name(model) or is_registered else "a local model"


def _introduction(config: ExportConfig, record: Record) -> Iterator[str]:
    yield f"A model for the task {escaped(config.task)}, made with corpusmill."
    if base := record.get("base"):
        yield f"Its base is {_model_name(base)}."
    if teacher := record.get("teacher"):
        yield f"It was distilled from {_model_name(teacher)}."
    if parent := record.get("warm_start"):
        yield f"Training started from the weights of version {parent['version']}."
    if release := record.get("code", {}).get("libraries", {}).get("transformers"):
        yield f"It was saved by transformers {escaped(release)}."


def _scores(scores: Sequence[Score], record: Record) -> Iterator[str]:
    yield "## Scores"
    if not scores:
        yield "No scores were recorded with these files. `corpusmill evaluate` computes some."
        return
    yield "On the test split, with the transforms below. The intervals are from a bootstrap."
    rows = [
        [s.corpus, s.metric, f"{s.value:g}", " to ".join(f"{end:g}" for end in s.interval or ())]
        for s in scores
    ]
    yield _table(["Test set", "Metric", "Score", "95% interval"], rows, range(2, 4))
    if search := record.get("search"):
        compared = {"this model": record["scores"][search["metric"]], **search["beside"]}
        rows = [[name, f"{score:.4g}"] for name, score in compared.items()]
        yield _table(["Search", search["metric"]], rows, range(1, 2))
        yield escaped(search["deploy"])
    if note := twin_note(record.get("near_twins"), record.get("scores") or {}):
        yield escaped(note)
    if signatures := {score.metric: score.signature for score in scores if score.signature}:
        yield _table(["Metric", "Signature"], list(signatures.items()))


def _formats(formats: Sequence[ShippedFormat]) -> Iterator[str]:
    if not formats:
        return
    yield "## Formats"
    yield (
        "Each sub-folder is the whole model for another runtime, and can be deployed alone. It was "
        "scored on the same test rows as torch. `corpusmill predict . --runtime NAME` runs it."
    )
    headers = ["Folder", "Weights", "Metric", "Score", "Score in torch", "Size"]
    yield _table(headers, [each.cells() for each in formats], range(3, 6))


def _data(config: ExportConfig, record: Record) -> Iterator[str]:
    yield "## Data"
    if not record.get("data"):
        yield f"The corpora: {', '.join(map(escaped, config.corpora))}."
        return
    rows: list[list[Cell]] = [
        [corpus, *(sum(file["rows"] for file in files.get(split, ())) for split in _SPLITS)]
        for corpus, files in record["data"].items()
    ]
    yield "The rows that were read, before any were held out of `train`:"
    yield _table(["Corpus", "Train", "Valid", "Test"], rows, range(1, 4))
    if used := record.get("rows"):
        train, valid, test = (used.get(split, 0) for split in _SPLITS)
        yield (
            f"After the hold-out and the filters, there were {counted(train, 'row')} for training, "
            f"{valid:,} for validation and {test:,} for the test."
        )
    for corpus, generated in record.get("generated", {}).items():
        yield (
            f"The training rows of {escaped(corpus)} are model-labelled: the {generated['role']} "
            f"of {counted(generated['rows'], 'row')} comes from {_model_name(generated['model'])}."
        )


def _transforms(config: ExportConfig) -> Iterator[str]:
    yield "## Transforms that inputs need"
    first = next(iter(config.corpora.values()))
    corpora = config.corpora if config.corpora_differ else {"any": first}
    rows: list[list[Cell]] = [
        [name, transform["name"], _options(transform)]
        for name, corpus in corpora.items()
        for transform in corpus.transforms
    ]
    if rows:
        yield "The model expects these, in this order. transformers does not apply them."
        yield _table(["Corpus", "Transform", "Options"], rows)
    else:
        yield "None: the model takes raw text."
    pairs = [(name, corpus.languages) for name, corpus in corpora.items()]
    if languages := [[name, pair.source, pair.target] for name, pair in pairs if pair]:
        yield _table(["Corpus", "Source language", "Target language"], languages)


def _options(transform: Saved) -> list[str]:
    if transform.get("source_digest") or ":" in transform["name"]:
        return ["A plug-in, whose options are in corpusmill/card.json"]  # They may hold a secret.
    options = transform["options"].items()
    return [f"{k}: {json.dumps(v, ensure_ascii=False)}" for k, v in options if v not in ("", None)]


def _confidence(config: ExportConfig) -> Iterator[str]:
    if not config.calibration:
        return
    if config.task != "text-classification":
        yield "## Calibration"
        yield (
            "`corpusmill/calibration.json` has the settings that were chosen on "
            f"{counted(config.calibration['inputs'], 'validation input')}. transformers' "
            "`pipeline` does not read that file, so its answers can differ."
        )
        return
    calibration = Calibration.model_validate(config.calibration)
    yield "## Calibration and abstention"
    changes = f"The logits are divided by a temperature of {calibration.temperature:.4g}"
    if calibration.offsets or calibration.thresholds:
        changes += ", and each class has an offset and a threshold of its own"
    yield (
        f"{changes}, as fitted on {counted(calibration.inputs, 'validation input')}. "
        "transformers' `pipeline` does not read `corpusmill/calibration.json`, so its scores are "
        "uncalibrated and it never abstains. The program below applies that file's values."
    )
    if not (abstention := calibration.abstention):
        yield "The model answers every input."
    elif abstention.threshold is None:
        yield (
            f"No threshold reached the target precision of {percent(abstention.precision)}, so "
            "the model abstains on every input."
        )
    else:
        yield (
            f"The model abstains where it is unsure, to reach a precision of "
            f"{percent(abstention.precision)}. It answered {abstention.answered:,} validation "
            f"inputs, {abstention.right:,} of them rightly. Where `abstain` is true, `prediction` "
            "is only a guess, to which that precision does not apply."
        )


def _usage(folder: Path, config: ExportConfig) -> Iterator[str]:
    corpus = next(iter(config.corpora))
    yield "## Use"
    option = " --corpus NAME" if config.corpora_differ else ""
    if config.gives_vectors:
        option += " --input-type document --output vectors.parquet"
    yield f"In this folder, `corpusmill predict . FILE{option}` does all of the above by itself."
    if config.gives_vectors:
        yield (
            f"It labels this folder's vectors `{fingerprint(folder)}`. They cannot be compared "
            "with those of another version, so index your documents again when you change it."
        )
    if (runtime := runtime_of(folder)) != TORCH:
        yield f"The weights are in the format {runtime}, which transformers does not load."
        return
    if (program := snippet(folder, config, corpus)) is None:
        yield "The task is a plug-in, whose module must be on `PYTHONPATH`."
        return
    notes = ["With plain transformers, for an input that fits the model's length:"]
    if config.task in SEARCH_PROGRAMS:
        notes = ["With sentence-transformers:"]
    if config.corpora_differ:
        notes.insert(0, f"This program is for the corpus {escaped(corpus)}.")
    names = [transform["name"] for transform in config.corpora[corpus].transforms]
    if missing := [name for name in names if name not in IN_PLAIN_PYTHON]:
        yield (
            f"**The program below lacks {', '.join(map(escaped, missing))}**, which only "
            "corpusmill has. Until you fill in the lines marked `Missing`, its answers differ on "
            "any text that those transforms would change."
        )
    yield " ".join(notes)
    yield f"```python\n{program}\n```"
    if config.task == "text-classification" and config.task_config.get("stride") is not None:
        yield (
            "This program reads only the start of a longer input. corpusmill reads it in windows "
            "and pools their logits, which is how it was scored, so the two answers can differ."
        )


def _classes(config: ExportConfig) -> Iterator[str]:
    if classes := config.task_config.get("classes"):
        yield "## Classes"
        yield _table(["Id", "Class"], list(enumerate(classes[:_MAX_CLASSES])), range(1))
        if classes[_MAX_CLASSES:]:
            yield f"`config.json` lists all {len(classes):,}."


def _table(headers: list[str], rows: Sequence[Sequence[Cell]], figures: range = range(0)) -> str:
    return "\n".join(table_lines(Table("", headers, rows, figures)))
