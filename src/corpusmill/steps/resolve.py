"""Resolve: pin a recipe's globs and models to exact files, once a run."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from corpusmill.corpora.sources import DataSource, resolve
from corpusmill.models.layout import EXPORT_CONFIG, MODEL, TRAINED_ON, is_export
from corpusmill.preprocessing.inheritance import inherit
from corpusmill.recipe import Recipe
from corpusmill.recipe.job import Job
from corpusmill.recipe.pinned_base import CONFIG_FILE, PinnedBase, model_files
from corpusmill.store import Store
from corpusmill.utils.digests import digest_json
from corpusmill.utils.errors import InputError

logger = logging.getLogger(__name__)

_HUB_TIMEOUT_SECONDS = 10


def resolve_job(recipe: Recipe, *, force: Sequence[str] = (), with_base: bool = True) -> Job:
    sources: dict[str, dict[str, list[DataSource]]] = {name: {} for name in recipe.data}
    pinned: dict[str, Any] = {}
    errors = []
    for name, corpus in recipe.data.items():
        for split_name, split in corpus.splits.items():
            try:
                sources[name][split_name] = resolve(split, corpus)
            except InputError as error:
                errors.append(f"data.{name}.{split_name}: {error}")
    models = _named_models(recipe) if with_base else {}
    for key, model in models.items():
        try:
            pinned[key] = pin_model(model, Store.from_environment())
        except InputError as error:
            errors.append(str(error).replace("model.base:", f"model.{key}:"))
    if errors:
        raise InputError("\n".join(errors))
    recipe = inherit(recipe, pinned.get("base") or _base_if_export(recipe), pinned.get("teacher"))
    return Job(recipe=recipe, parts=sources, force=tuple(force), **pinned)


def _base_if_export(recipe: Recipe) -> PinnedBase | None:
    """Pin the base only if it is an export, whose transforms `preview` must apply too."""
    base = recipe.model and recipe.model.base
    if not base or not (is_export(Path(base)) or "@" in base):
        return None
    try:
        return pin_model(base, Store.from_environment())
    except InputError as error:
        logger.warning("These rows lack any transforms that %s has: %s", base, error)
        return None


def _named_models(recipe: Recipe) -> dict[str, str]:
    model, names = recipe.model, {}
    if model and model.base:
        names["base"] = model.base
    if model and model.teacher and recipe.train:
        names["teacher"] = model.teacher.base
    return names


def pin_model(base: str, store: Store) -> PinnedBase:
    if Path(base).is_absolute():
        return PinnedBase.in_folder(Path(base))
    if "@" in base:
        return _registered(base, store)
    return _on_hub(base, store)


def _last_known(name: str, store: Store) -> PinnedBase | None:
    """For offline use: the commit of the last run, else the one in the hub's local cache."""
    from huggingface_hub import snapshot_download

    if known := store.read_note("hub commit", name):
        return PinnedBase.model_validate(known)
    try:
        folder = Path(snapshot_download(name, allow_patterns=CONFIG_FILE, local_files_only=True))
    except FileNotFoundError:
        return None
    files = model_files([file.name for file in folder.iterdir()])
    pinned = PinnedBase(location=name, digest=folder.name, hub_files=files)  # Named by commit.
    return pinned if CONFIG_FILE in files else None


def _registered(reference: str, store: Store) -> PinnedBase:
    from corpusmill.tracking.registry import fetch_model

    export = store.open(str(fetch_model(reference, store).parent))
    files = {name.removeprefix(f"{MODEL}/"): d for name, d in export.under(MODEL).items()}
    names = [*model_files(list(files)), *{TRAINED_ON} & set(files)]
    digest = digest_json({name: files[name] for name in names})
    return PinnedBase(
        location=reference, digest=digest, stored=export.name, card_digest=files.get(EXPORT_CONFIG)
    )


def _on_hub(name: str, store: Store) -> PinnedBase:
    from huggingface_hub import model_info
    from huggingface_hub.errors import HfHubHTTPError, HFValidationError

    try:
        info = model_info(name, timeout=_HUB_TIMEOUT_SECONDS)
    except Exception as error:
        malformed = isinstance(error, HFValidationError)
        if not malformed and (known := _last_known(name, store)):
            logger.warning("The hub did not answer for %s: using its last known commit.", name)
            return known
        refused = isinstance(error, HfHubHTTPError) and (
            error.response.status_code in (401, 403, 404)
        )
        if refused or malformed:
            raise InputError(
                f"model.base: '{name}' is neither a folder nor a model on the Hugging Face "
                "hub. Check the spelling; a private model needs HF_TOKEN."
            ) from error
        raise ConnectionError(
            f"The Hugging Face hub did not answer for {name}, which has not been used here "
            "before. Go online once, or give `model.base` a folder."
        ) from error
    files = model_files([sibling.rfilename for sibling in info.siblings or ()])
    if CONFIG_FILE not in files:
        raise InputError(f"model.base: {name} has no config.json, so is no transformers model.")
    pinned = PinnedBase(location=name, digest=str(info.sha), hub_files=files)
    store.write_note("hub commit", name, value=pinned.model_dump())
    return pinned
