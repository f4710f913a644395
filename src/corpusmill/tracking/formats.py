"""Attaches converted exports to a version, and repairs and withdraws them.

The files are uploaded before the version's tag names them, so the tag never names a part of an
upload. Call these functions in `ModelRegistry.lock`.
"""

import json
import logging
from collections.abc import Collection, Mapping
from pathlib import Path

from corpusmill.models.layout import MODEL
from corpusmill.store import Artifact, link_or_copy
from corpusmill.tracking.connection import connect
from corpusmill.tracking.logged_models import uploader_id
from corpusmill.tracking.registry import ModelRegistry, all_pages
from corpusmill.tracking.stored_exports import converted_copy_key
from corpusmill.tracking.version import DIGEST, FORMAT_SCORES, FORMATS, FormatScore, Version

logger = logging.getLogger(__name__)

LEFTOVERS = "corpusmill.format_leftovers"
"""A version's tag while it may have files that `FORMATS` does not name. It says whose gc removes
them, because the registry's lock does not stop an upload by a run with another store."""


def set_formats(
    registry: ModelRegistry,
    version: Version,
    converted: Mapping[str, Artifact],
    scores: Mapping[str, FormatScore] | None = None,
    *,
    keep: Collection[str] = (),
) -> Version:
    """Give the version these formats, and withdraw its others unless `keep` names them.

    The files of a replaced or withdrawn format stay until gc, as a server may be downloading them.
    """
    kept = {name: digest for name, digest in version.formats.items() if name in keep}
    digests = kept | {name: artifact.digest(MODEL) for name, artifact in converted.items()}
    if not digests and not version.formats:
        return version
    files, is_change = registry.format_files(version), digests != version.formats
    if is_change:
        _set_tag(registry, version, LEFTOVERS, uploader_id(registry.store))
    for name, artifact in converted.items():
        _keep_in_store(registry, version, name, artifact)
        if not files.match(name, digests[name]):
            files.upload(name, artifact)
    known = {name: score for name, score in version.format_scores.items() if name in kept}
    by_digest = {digests[name]: score for name, score in {**known, **(scores or {})}.items()}
    _set_tag(registry, version, FORMAT_SCORES, json.dumps(by_digest, sort_keys=True))
    _set_tag(registry, version, FORMATS, json.dumps(digests, sort_keys=True))
    if is_change and not files.unused(digests):
        connect().delete_model_version_tag(registry.name, str(version.number), LEFTOVERS)
    return registry.version(version.number)


def restore_formats(registry: ModelRegistry, version: Version) -> Version:
    """Restore damaged formats from the store. One that is lost is withdrawn, and torch answers."""
    if not version.formats:
        return version
    files, lost = registry.format_files(version), set()
    for name, digest in version.formats.items():
        if files.match(name, digest):
            continue
        if stored := registry.stored(version, name):
            files.upload(name, stored)
            logger.warning("Restored the damaged %s files of version %d.", name, version.number)
        else:
            lost.add(name)
            logger.warning(
                "The %s files of version %d are damaged in MLflow, and the store does not have "
                "them. The format is withdrawn from that version.",
                name,
                version.number,
            )
    if not lost:
        return version
    return set_formats(registry, version, {}, keep=version.formats.keys() - lost)


def remove_leftovers(registry: ModelRegistry, version: Version, *, dry_run: bool) -> list[int]:
    """Delete the formats that were replaced, withdrawn or half uploaded. Returns their sizes."""
    if version.tags.get(LEFTOVERS) != uploader_id(registry.store):
        return []
    files = registry.format_files(version)
    # A copy of the version, also one under another name, has the same folder.
    query = f"tags.`{DIGEST}` = '{version.digest}'"
    sharing = map(Version.of, all_pages(connect().search_model_versions, query))
    unused = set(files.unused(version.formats))
    for other in sharing:
        unused &= set(files.unused(other.formats))
    sizes = [files.size_of(folder) for folder in unused]
    if not dry_run:
        for folder in unused:
            files.delete(folder)
        connect().delete_model_version_tag(registry.name, str(version.number), LEFTOVERS)
    return sizes


def _keep_in_store(
    registry: ModelRegistry, version: Version, name: str, converted: Artifact
) -> None:
    """Link the files under a key that the version's tags give, for servers and for repairs."""

    def link(folder: Path) -> None:
        converted.fetch(MODEL)
        for file in converted.under(MODEL):
            link_or_copy(converted.path / file, folder / file)

    registry.store.ensure(converted_copy_key(version, name, converted.digest(MODEL)), link)


def _set_tag(registry: ModelRegistry, version: Version, tag: str, value: str) -> None:
    if version.tags.get(tag) != value:
        connect().set_model_version_tag(registry.name, str(version.number), tag, value)
