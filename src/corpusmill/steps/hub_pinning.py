"""Pinning a model on the Hugging Face hub to the hashes of the files that are used."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path

from corpusmill.models.layout import EXPORT_CONFIG
from corpusmill.recipe import hub
from corpusmill.recipe.model_files import CONFIG_FILE, has_weights, hub_files
from corpusmill.recipe.pinned_base import PinnedBase
from corpusmill.store import Store
from corpusmill.utils.digests import digest_json
from corpusmill.utils.errors import InputError, RunError

logger = logging.getLogger(__name__)


def pin_on_hub(name: str, revision: str | None, store: Store, *, with_code: bool) -> PinnedBase:
    """Downloads no weights. If the hub does not give the model, the last known commit is used."""
    note = ["hub commit", f"{name}@{revision}" if revision else name]
    if with_code:
        note.append("with code")
    try:
        commit, hashes = _used_files(name, revision, with_code)
    except (ConnectionError, InputError, RunError) as error:
        noted = store.read_note(*note)
        known = PinnedBase.model_validate(noted) if noted else _cached(name, revision, with_code)
        if known is None:
            raise
        cause = "The hub did not answer." if isinstance(error, ConnectionError) else error
        logger.warning("Using the last known commit of %s. %s", name, cause)
        return known
    if CONFIG_FILE not in hashes:
        raise InputError(f"model.base: {name} has no config.json, so is no transformers model.")
    if not has_weights(hashes):
        raise InputError(
            f"model.base: {name} has no weights that transformers can train: neither "
            "model.safetensors nor pytorch_model.bin, whole or in shards. If it is an adapter, or "
            "a GGUF or ONNX copy, name the model that it was made from."
        )
    pinned = _pinned(name, commit, hashes, with_code)
    store.write_note(*note, value=pinned.model_dump())
    return pinned


def _used_files(name: str, revision: str | None, with_code: bool) -> tuple[str, dict[str, str]]:
    commit, listed = hub.list_files(name, revision)
    files = hub_files(
        listed,
        lambda index: _shards(hub.download(name, commit, [index]) / index),
        with_code=with_code,
    )
    if CONFIG_FILE in files:
        # Anyone may list a gated model; only a download shows whether we have access.
        hub.download(name, commit, [CONFIG_FILE])
    return commit, {file: listed[file] or hub.file_hash(name, commit, file) for file in files}


def _cached(name: str, revision: str | None, with_code: bool) -> PinnedBase | None:
    """The model as another program, such as transformers, left it in the hub's local cache."""
    snapshot = hub.cached_snapshot(name, revision)
    if snapshot is None:
        return None
    present = [path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*")]
    files = hub_files(present, lambda index: _shards(snapshot / index), with_code=with_code)
    hashes = hub.cached_hashes(snapshot, files)
    if CONFIG_FILE not in hashes or not has_weights(hashes):
        return None
    return _pinned(name, snapshot.name, hashes, with_code)


def _pinned(name: str, commit: str, hashes: Mapping[str, str], with_code: bool) -> PinnedBase:
    return PinnedBase(
        location=name,
        digest=digest_json(hashes),
        commit=commit,
        hub_files=tuple(hashes),
        with_code=with_code,
        card_digest=hashes.get(EXPORT_CONFIG),
    )


def _shards(index: Path) -> set[str]:
    return set(json.loads(index.read_bytes())["weight_map"].values())
