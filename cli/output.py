"""`export` and `run --output`: copying a model, or a run's last artifact, out of the store."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from corpusmill.api.history.models import open_model
from corpusmill.api.hub_card.card import hub_card
from corpusmill.api.hub_card.formats import ShippedFormat
from corpusmill.api.hub_card.scores import scores_of_run, scores_of_version
from corpusmill.cli.output_folder import (
    CARD_NAMES,
    card_in,
    check_output_folder,
    format_of_file,
    listed_files,
    marked_card,
    write_folder,
)
from corpusmill.cli.terminal import say
from corpusmill.inference.export_config import ExportConfig
from corpusmill.models.formats import FORMATS, folders_by_runtime
from corpusmill.models.layout import EXPORT_CONFIG, MODEL
from corpusmill.recipe.model_files import CONFIG_FILE
from corpusmill.steps.tokenizer import MODEL_TOKENIZER, TRAINED_TOKENIZER
from corpusmill.store import Artifact, Store
from corpusmill.tracking.fetching import fetch_version
from corpusmill.tracking.model_card import model_card
from corpusmill.transforms.secrets import secret_options
from corpusmill.utils.errors import InputError

if TYPE_CHECKING:
    from corpusmill.flows.outcome import Finished


def export_model(reference: str, folder: Path) -> dict[str, Any]:
    """Write a folder, NAME@ALIAS or NAME@3 out, and return what `export --json` prints."""
    check_output_folder(folder)
    model = open_model(reference)
    config = ExportConfig.read(model.folder)
    if folder.resolve().is_relative_to(model.folder.resolve()):
        raise InputError(f"{folder} is, or is inside, the model's own folder. Name another.")
    files = _model_files(model.folder)
    version = model.version.number if model.version else None
    if model.version:
        name, store = reference.rpartition("@")[0], Store.from_environment()
        scores = model.version.format_scores
        formats = [
            ShippedFormat(each, fetch_version(name, model.version, store, each), scores.get(each))
            for each in model.version.formats
        ]
        files |= _format_files(formats)
        record = {"name": name, **model.card}
        card = _card(hub_card(model.folder, record, scores_of_version(model), version, formats))
    else:
        inside = folders_by_runtime(model.folder).items()
        formats = [ShippedFormat(each, path, None) for each, path in inside if path != model.folder]
        # A folder has its scores and data nowhere but in the card that it came with.
        card = card_in(model.folder) or _card(hub_card(model.folder, {}, formats=formats))
    card_name = write_folder(folder, files, card)
    _warn_of_secrets(config, folder)
    return {
        "model": reference,
        "version": version,
        "task": config.task,
        "folder": str(folder.absolute()),
        "formats": [each.name for each in formats],
        "card": card_name,
        "files": list(files),
    }


def copy_result(finished: "Finished", folder: Path) -> None:
    outcome = finished.outcome
    if not outcome["model"]:
        write_folder(folder, _result_files(outcome))
        return
    from corpusmill.steps.attaching import format_scores
    from corpusmill.steps.export import shipped_formats
    from corpusmill.tasks.execution import artifacts_of

    artifacts = artifacts_of(outcome["steps"])
    model = artifacts["finetune"].fetch(MODEL)
    record = yaml.safe_load(model_card(finished.job, artifacts, outcome["near_twins"]))
    scores = format_scores(finished.job, artifacts)
    formats = [
        ShippedFormat(name, converted.fetch(MODEL), scores[name])
        for name, converted in shipped_formats(finished.job, artifacts).items()
    ]
    card = hub_card(model, record, scores_of_run(outcome), outcome["version"], formats)
    write_folder(folder, _model_files(model) | _format_files(formats), _card(card))


def _warn_of_secrets(config: ExportConfig, folder: Path) -> None:
    """A run refuses such options, but a model of an earlier release cannot answer without them."""
    transforms = [each for corpus in config.corpora.values() for each in corpus.transforms]
    if options := sorted({name for each in transforms for name in secret_options(each["options"])}):
        say(
            f"{folder / EXPORT_CONFIG} has transform options that look like secrets: "
            f"{', '.join(options)}. Revoke them before you share the folder.",
            "Warning: ",
            "bold yellow",
        )


def _format_files(formats: Iterable[ShippedFormat]) -> dict[str, Path]:
    return {
        f"{each.name}/{name}": path
        for each in formats
        for name, path in _model_files(each.folder).items()
    }


def _card(text: str) -> bytes:
    return marked_card(text.encode())


def _model_files(model: Path) -> dict[str, Path]:
    """Of a folder that corpusmill wrote, only its own files, and of any other no hidden ones."""
    # Deleting a format's whole sub-folder leaves a whole model.
    gone = [each for each in FORMATS if not (model / each).exists()]
    names = [name for name in listed_files(model) if format_of_file(name) not in gone]
    if not names:
        found = (path.relative_to(model) for path in model.rglob("*") if path.is_file())
        shown = (path for path in found if not any(part.startswith(".") for part in path.parts))
        names = sorted(path.as_posix() for path in shown)
    for name in (CONFIG_FILE, *names):
        if not (model / name).is_file():
            raise InputError(f"{model} is not a whole model: it has no {name}. Export it again.")
    return {name: model / name for name in names if name not in CARD_NAMES}


def _result_files(outcome: Mapping[str, Any]) -> dict[str, Path]:
    store, steps = Store.from_environment(), outcome["steps"]
    artifacts = [store.open(step["path"]) for step in steps]
    if steps[-1]["step"] == "ingest":
        return {
            f"{number:03}/{name}": path
            for number, corpus in enumerate(artifacts)
            for name, path in _files(corpus).items()
        }
    if steps[-1]["step"] != "tokenizer":
        return _files(artifacts[-1])
    vocab, tokenizers = artifacts[-2:]
    # The main tokenizer's files go to the top level, so that AutoTokenizer can load the folder.
    main = MODEL_TOKENIZER if tokenizers.under(MODEL_TOKENIZER) else TRAINED_TOKENIZER
    return {
        **{name: path for name, path in _files(vocab).items() if name.endswith(".vocab")},
        **{name.removeprefix(f"{main}/"): path for name, path in _files(tokenizers).items()},
    }


def _files(artifact: Artifact) -> dict[str, Path]:
    folder = artifact.folder
    return {name: folder / name for name in artifact.files}
