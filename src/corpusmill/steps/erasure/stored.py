"""Chooses what stays in the store, and deletes the rest.

A text is stored cut, lowercased, counted and tokenised, so no search would find it all. Instead,
an affected recipe keeps only the artifacts whose key shows that all their inputs are clean.
"""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from corpusmill.evaluation.locations import source_names
from corpusmill.evaluation.results import RESULTS
from corpusmill.evaluation.scores import METRICS
from corpusmill.preprocessing.must_pass import MustPassFile
from corpusmill.recipe.job import Job
from corpusmill.steps.corpus_pass import PASS_MODEL
from corpusmill.steps.erasure.models import input_digests
from corpusmill.steps.erasure.survey import Survey
from corpusmill.steps.vocab import COUNTS_FILE, SPACES_FILE
from corpusmill.store import Artifact, Store
from corpusmill.store.artifact import Manifest
from corpusmill.store.backend import Item
from corpusmill.store.cache import Cache
from corpusmill.utils.digests import digest_file, digest_json
from corpusmill.utils.errors import RunError
from corpusmill.vocab.stored import VOCAB_FILES

_MODEL_LABELS = ("the base model", "the teacher", PASS_MODEL)
# A key with another group of files only has its artifact computed again after an erasure.
_READ_TOGETHER = (VOCAB_FILES, (COUNTS_FILE, SPACES_FILE), (RESULTS, METRICS))


def item_path(item: Item) -> str:
    return f"{item.kind}/{item.name}"


def items_to_remove(survey: Survey, outdated_queries: Collection[str]) -> list[Item]:
    """The affected artifacts and checkpoints, and the leftovers that no recipe accounts for."""
    recipes = survey.affected_recipes()
    unrelated = {
        name
        for request in survey.requests
        if request.recipe not in recipes
        for name in (request.artifact, *request.shares)
    }
    kept = _with_sub_artifacts(unrelated, survey.manifests) | _clean_artifacts(survey)
    queries = {name for name in survey.manifests if name.startswith("query/")}
    kept |= queries.difference(outdated_queries)
    kept -= {name for model in survey.affected_models for name in model.artifacts}
    checkpoints = {name.partition("/")[2] for name in unrelated}
    staying = {"artifacts": kept, "checkpoints": checkpoints, "attempts": set()}
    return [item for item in survey.items if item.name not in staying[item.kind]]


def _clean_artifacts(survey: Survey) -> set[str]:
    manifests = survey.manifests
    affected = {digest for model in survey.affected_models for digest in model.digests}
    clean_models = [model for model in survey.models if model not in survey.affected_models]
    exports = {name for model in survey.models for name in model.artifacts}
    clean = {name for model in clean_models for name in model.artifacts}
    # Of an export's sub-artifacts, others than its weights may come from the validation rows.
    clean |= {
        part
        for name in clean
        for part in manifests[name].sub_artifacts
        if part.startswith("weights/")
    }
    trusted = {digest for model in clean_models for digest in model.digests}
    for manifest in manifests.values():
        inputs = manifest.key.get("inputs", {})
        trusted |= {inputs[label] for label in _MODEL_LABELS if label in inputs} - affected
    # The first is the digest of a split that has no rows.
    trusted |= {digest_json({}), digest_json(source_names(survey.job)), *survey.clean_shards}
    with_erased_rows = {reading.artifact for reading in survey.affected_readings}
    user_files = _digests_of_files(survey.job)

    def is_clean(name: str) -> bool:
        step, manifest = name.partition("/")[0], manifests[name]
        if step.startswith("ingest"):
            data = (digest for file, digest in manifest.files.items() if not file.endswith(".json"))
            return all(digest in survey.clean_shards for digest in data)
        if step == "job":  # It has settings and the names of files.
            return True
        if name in with_erased_rows:
            return False
        inputs = input_digests(manifest)
        has_clean_inputs = bool(inputs) and trusted.issuperset(inputs)
        return has_clean_inputs and user_files.issuperset(manifest.key.get("files", ()))

    # A base in a folder may have been trained on anything, so weights stay only with their export.
    undecided = {name for name in manifests if not name.startswith("weights/")} - exports
    while found := _with_sub_artifacts(filter(is_clean, undecided), manifests) & undecided:
        undecided -= found
        clean |= found
        for name in found:
            trusted.update(_digests_of_parts(name, manifests[name]))
    return clean


def _digests_of_parts(name: str, manifest: Manifest) -> list[str]:
    """The digests by which a later key may refer to an artifact, or to a part of it."""
    artifact = Artifact(Path(name), manifest.files)
    parts = {file.partition("/")[0] for file in manifest.files}
    groups = [(), *((part,) for part in parts), *_READ_TOGETHER]
    return [*manifest.files.values(), *(artifact.digest(*group) for group in groups)]


def _digests_of_files(job: Job) -> set[str]:
    """Those of the files that the recipe names beside its data."""
    files = [*job.recipe.vocab.files().values(), *job.recipe.tokenizer.files().values()]
    return {*map(digest_file, files), *(digest for _, digest in MustPassFile(job).digests)}


def _with_sub_artifacts(roots: Iterable[str], manifests: Mapping[str, Manifest]) -> set[str]:
    found, pending = set(), list(roots)
    while pending:
        if (name := pending.pop()) not in found and name in manifests:
            found.add(name)
            pending += manifests[name].sub_artifacts
    return found


def remove_items(store: Store, items: Collection[Item], paths: Collection[str]) -> None:
    """Delete those of the store's `items` that `paths` names. Call it in `backend.sweeping`."""
    doomed = [item for item in items if item_path(item) in paths]
    kept = [item for item in items if item_path(item) not in paths]
    shared = {name for item in kept for name in item.contents}
    store.backend.free(doomed, {name for item in doomed for name in item.contents} - shared)
    for item in doomed:
        # gc may leave what it cannot delete, but an erasure must not.
        if not store.backend.cache and (folder := store.root / item_path(item)).exists():
            raise RunError(f"Cannot delete {folder}. Check its permissions, and run this again.")


def clear_cache(cache: Cache, in_bucket: Collection[str], in_use_since: float) -> bool:
    """Delete this machine's copies of what the bucket no longer has, and unfinished work.

    Returns whether any unfinished work has stayed, because it may be a running flow's.
    """
    with cache.sweeping():
        items = [item for item in cache.list_items() if item_path(item) not in in_bucket]
        unused = [item for item in items if item.manifest or item.used < in_use_since]
        cache.free(unused, ())
        for blob in cache.root.glob("blobs/*"):
            if blob.stat().st_nlink == 1:
                blob.unlink()
    return len(unused) < len(items)
