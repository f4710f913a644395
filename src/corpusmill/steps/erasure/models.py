"""Every model that MLflow or the store has, with what it is known by and made from."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from corpusmill.models.layout import KNOWN_TARGETS, MODEL, TRAINED_ON
from corpusmill.recipe.model_files import local_files, module_files
from corpusmill.steps.gc_history import Request
from corpusmill.steps.provenance import GENERATOR
from corpusmill.steps.readings import stored_file
from corpusmill.store import Artifact, Store
from corpusmill.store.artifact import DamagedArtifactError, Manifest
from corpusmill.tracking import erasure
from corpusmill.tracking.erasure import RegisteredVersion, TrackedRun
from corpusmill.tracking.runs import TRAINING
from corpusmill.utils.digests import digest_json

_DIGEST = re.compile(r"[0-9a-f]{64}")
_OWN_DIGEST = re.compile(r"^digest: '?([0-9a-f]{64})", re.MULTILINE)
_MODEL_TAGS = (TRAINING, "digest.finetune")


@dataclass(eq=False)
class Model:
    """One export, which may be in several artifacts and versions."""

    digests: set[str]
    """All that keys, tags and model cards call it by."""
    sources: set[str] = field(default_factory=set)
    """The digests of what it was made from, among them its base, teacher and warm start."""
    recipes: set[str] = field(default_factory=set)
    artifacts: list[str] = field(default_factory=list)
    versions: list[RegisteredVersion] = field(default_factory=list)
    runs: list[TrackedRun] = field(default_factory=list)
    folder: str | None = None
    """Where MLflow still has its files, if somebody has deleted its version."""
    knows_generated_rows: bool = False
    """If so, its `trained_on` has hashes that no source of the recipe ever had."""
    has_mined_negatives: bool = False
    """If so, it may have trained on any document, which its `trained_on` does not show."""

    def trained_on(self, store: Store) -> np.ndarray:
        for artifact in self.artifacts:
            with suppress(OSError, ValueError, EOFError, DamagedArtifactError):
                return np.asarray(np.load(stored_file(store, artifact, f"{MODEL}/{TRAINED_ON}")))
        for name, version, _ in self.versions:
            folder = erasure.folder_of_version(name, version.number)
            if len(found := erasure.download_trained_on(folder)):
                return found
        return erasure.download_trained_on(self.folder) if self.folder else np.empty(0, np.uint64)


def list_models(
    manifests: Mapping[str, Manifest],
    requests: Sequence[Request],
    versions: Sequence[RegisteredVersion],
    runs: Sequence[TrackedRun],
) -> list[Model]:
    """Versions that were erased earlier are left out."""
    models: dict[str, Model] = {}
    for name, manifest in manifests.items():
        if f"{MODEL}/{TRAINED_ON}" in manifest.files:
            export = Artifact(Path(name), manifest.files)
            model = models.setdefault(export.digest(MODEL), Model({export.digest(MODEL)}))
            model.digests |= {export.path.name, export.digest(), *_digests_as_base(export)}
            model.sources |= set(input_digests(_weights_of(manifest, manifests)))
            model.recipes |= {each.recipe for each in requests if each.artifact == name}
            model.artifacts.append(name)
            model.knows_generated_rows |= _knows_generated_rows(manifest)
            train = manifest.key.get("settings", {}).get("train") or {}
            model.has_mined_negatives |= bool(train.get("hard_negatives"))
    for each in versions:
        if not each.version.erased:
            digest = str(each.version.digest)
            model = models.setdefault(digest, Model({digest}))
            model.digests.add(each.version.key)
            model.sources |= set(_DIGEST.findall(each.version.description))
            model.recipes.add(each.name)
            model.versions.append(each)
    known = {digest for model in models.values() for digest in model.digests}
    registered = {each.version.run_id for each in versions}
    unlisted = [
        model
        for run in runs
        if "version" in run.tags and run.id not in registered and known.isdisjoint(_model_tags(run))
        for model in _deleted_versions(run)
    ]
    for model in (*models.values(), *unlisted):
        registering = {each.version.run_id for each in model.versions}
        model.runs = [run for run in runs if run.id in registering or made_model(run, model)]
        tags = (tag for run in model.runs for tag in run.tags)
        model.has_mined_negatives |= any(tag.startswith("digest.mine ") for tag in tags)
    return [*models.values(), *unlisted]


def _knows_generated_rows(export: Manifest) -> bool:
    has_generator = any(label.startswith(GENERATOR) for label in export.key.get("inputs", ()))
    return has_generator or f"{MODEL}/{KNOWN_TARGETS}" in export.files


def _weights_of(export: Manifest, manifests: Mapping[str, Manifest]) -> Manifest:
    """An export's key may name the champion after a cold start. Its weights' key does not."""
    weights = (manifests.get(name) for name in export.sub_artifacts if name.startswith("weights/"))
    return next(filter(None, weights), export)


def _deleted_versions(run: TrackedRun) -> Iterator[Model]:
    for folder in erasure.model_folders(run.id):
        card = erasure.download_card(folder)
        digests = {*_model_tags(run), *_OWN_DIGEST.findall(card)}
        yield Model(digests, set(_DIGEST.findall(card)), {run.recipe}, folder=folder)


def _model_tags(run: TrackedRun) -> list[str]:
    return [run.tags[tag] for tag in _MODEL_TAGS if tag in run.tags]


def made_model(run: TrackedRun, model: Model) -> bool:
    return not model.digests.isdisjoint(_model_tags(run))


def input_digests(manifest: Manifest) -> list[str]:
    """The digests among a key's inputs. A warm start's has the version's number before it."""
    return [str(value).rpartition(" ")[2] for value in manifest.key.get("inputs", {}).values()]


def _digests_as_base(export: Artifact) -> Iterator[str]:
    """The `PinnedBase.digest` that it has as a base or a teacher."""
    files = {name.removeprefix(f"{MODEL}/"): digest for name, digest in export.under(MODEL).items()}
    for with_code in (False, True):
        names = [*local_files(list(files), with_code=with_code), TRAINED_ON]
        yield digest_json({name: files[name] for name in names})
        if modules := module_files(files):
            yield digest_json({name: files[name] for name in (*names, *modules)})
