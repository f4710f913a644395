"""Carries out a plan in the store, MLflow and the home's own files. Each part can be repeated."""

import shutil
from contextlib import ExitStack

from corpusmill.steps import gc_history
from corpusmill.steps.erasure.plan import Plan
from corpusmill.steps.erasure.refusal import live_versions
from corpusmill.steps.erasure.stored import clear_cache, item_path, remove_items
from corpusmill.steps.erasure.survey import Survey
from corpusmill.store import Store
from corpusmill.store.backend import StorageBackend
from corpusmill.store.users import User
from corpusmill.tracking import erasure
from corpusmill.tracking.registry import ModelRegistry
from corpusmill.utils.compacting import compact
from corpusmill.utils.environment import home
from corpusmill.utils.errors import RunError

# A running process renews its lock in a bucket several times within this.
_LOCK_EXPIRY_SECONDS = 60


def erase_in_store(survey: Survey, plan: Plan) -> list[str]:
    """Store the plan, tag the versions, and delete the stored results, while runs have to wait.

    Returns the names of other runs that are going on, if any leftovers may be theirs and so stay.
    """
    store, backend = survey.store, survey.store.backend
    with ExitStack() as locks:
        # A run that holds a registry's lock may wait for the store's, so we keep to that order.
        for name in sorted({name for name, _ in plan.versions}):
            locks.enter_context(ModelRegistry(name, store).lock())
        locks.enter_context(backend.sweeping())
        users, items = _running(backend), backend.list_items()
        since = min((user.since for user in users), default=float("inf"))
        in_use = {item_path(item) for item in items if item.used >= since} & plan.stored
        _refuse_if_outdated(survey, plan, users, in_use)
        plan.save(store)
        for name, version, _ in erasure.all_versions():
            if (name, version.number) in plan.versions and not version.erased:
                erasure.tag_version(name, version.number, plan.date)
        survey.hashes.record_without(survey.affected_readings, survey.erased.among)
        theirs = in_use - _of_recipes(survey, plan)
        doomed = plan.stored - theirs
        remove_items(store, items, doomed)
        left = set(map(item_path, items)) - doomed
        has_spared = bool(theirs)
        if cache := backend.cache:
            # The bucket's clock may differ from that of the disk.
            has_spared |= clear_cache(cache, left, since - backend.now() + cache.now())
        _drop_requests(survey, plan, left)
    return sorted({user.name for user in users}) if has_spared else []


def erase_in_mlflow(plan: Plan, store: Store) -> None:
    kept = []
    for name, version, _ in erasure.all_versions():
        if (name, version.number) in plan.versions:
            erasure.remove_version_files(name, version, store)
        elif not version.erased:
            kept.append(version)
    for run in erasure.all_runs():
        if run.id in plan.runs:
            erasure.erase_run(run.id, kept, plan.date, deleted=plan.runs[run.id] or run.deleted)
    if plan.rows:
        for recipe in sorted(plan.recipes):
            erasure.remove_orphaned_formats(recipe)
    for backup in erasure.migration_backups():
        backup.unlink()
    for database in erasure.sqlite_files():
        compact(database)


def erase_in_home(plan: Plan) -> None:
    for pages in home().glob("reports/*"):
        if pages.name in plan.recipes:
            shutil.rmtree(pages)
    # These are downloads of `corpusmill serve`, which fetches again what it still needs.
    for downloads in home().glob("serving/*/"):
        shutil.rmtree(downloads)
    # A server or worker appends to its log, so that can be emptied while it runs.
    for log in [*home().glob("logs/*.log"), *home().glob("prefect/*.log")]:
        log.write_bytes(b"")


def _running(backend: StorageBackend) -> list[User]:
    """Unlike gc, this allows no grace period, or `forget` could not follow a run."""
    users = []
    for record in backend.records("users"):
        fields = backend.read_fields(record)
        if fields and backend.is_held(record.removeprefix("users/"), _LOCK_EXPIRY_SECONDS):
            users.append(User(fields["name"], fields["since"]))
    return users


def _refuse_if_outdated(survey: Survey, plan: Plan, users: list[User], in_use: set[str]) -> None:
    """A run that began before the rows were deleted would store them again."""
    models = {f"artifacts/{name}" for model in survey.affected_models for name in model.artifacts}
    for user in users:
        # A GPU run has its flow run's name, which starts with the recipe's.
        if user.name.partition(" ")[0] in plan.recipes or in_use & models:
            raise RunError(
                f"A run is going on ({user.name}), and may use the erased rows. Nothing was "
                "removed. Run this again when it has ended."
            )
    known = {request.record for request in survey.requests}
    requests = gc_history.read_requests(survey.store)
    has_run = any(each.recipe in plan.recipes and each.record not in known for each in requests)
    versions = erasure.all_versions()
    if has_run or live_versions(plan, versions):
        raise RunError(
            "A run or a promotion has happened since the source was read. Nothing was removed. "
            "Run this again."
        )


def _of_recipes(survey: Survey, plan: Plan) -> set[str]:
    """The paths that are known to belong to the plan's recipes, and not to a running one."""
    names = {
        name
        for request in survey.requests
        if request.recipe in plan.recipes
        for name in (request.artifact, *request.shares)
    }
    keys = {name.partition("/")[2] for name in names}
    return {f"artifacts/{name}" for name in names} | {f"checkpoints/{key}" for key in keys}


def _drop_requests(survey: Survey, plan: Plan, left: set[str]) -> None:
    """Drop the history of results that are gone, unless a checkpoint of theirs has stayed."""
    for request in survey.requests:
        names = request.artifact, *request.shares
        paths = {f"artifacts/{request.artifact}"}
        paths |= {f"checkpoints/{name.partition('/')[2]}" for name in names}
        if request.recipe in plan.recipes and not paths & left:
            survey.store.backend.remove(request.record)
