"""Lists the registered models, so that gc keeps their files."""

from typing import NamedTuple

from corpusmill.tracking.connection import connect, mlflow_failures
from corpusmill.tracking.registry import all_pages
from corpusmill.tracking.version import Version
from corpusmill.utils.errors import RunError


class RegisteredModels(NamedTuple):
    keys: set[str]
    """The cache key of the finetune step behind each version."""
    aliased: set[str]
    """The digests of the versions that have an alias."""
    formats: set[str]
    """The digests of the converted exports of all versions that were not erased."""


def registered_models() -> RegisteredModels:
    try:
        with mlflow_failures():
            models = list(all_pages(connect().search_registered_models))
            found = list(all_pages(connect().search_model_versions))
    except RunError as error:
        cause = str(error).partition("\n")[0]
        raise RunError(
            f"{cause}\nNothing was freed, because only MLflow knows which models are registered."
        ) from None
    versions = {(each.name, int(each.version)): Version.of(each) for each in found}
    holders = {(model.name, int(number)) for model in models for number in model.aliases.values()}
    return RegisteredModels(
        keys={version.key for version in versions.values()},
        aliased={v.digest for place, v in versions.items() if v.digest and place in holders},
        formats={d for v in versions.values() if not v.erased for d in v.formats.values()},
    )
