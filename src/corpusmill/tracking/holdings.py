"""Which models the registry holds, for gc to keep."""

from typing import NamedTuple

from corpusmill.tracking.connection import connect, mlflow_failures
from corpusmill.tracking.registry import all_pages
from corpusmill.tracking.version import Version
from corpusmill.utils.errors import RunError


class Holdings(NamedTuple):
    keys: set[str]
    """Of the trainings behind all versions."""
    aliased: set[str]
    """The digests of the versions that have an alias."""


def registered_models() -> Holdings:
    try:
        with mlflow_failures():
            return _holdings()
    except RunError as error:
        cause = str(error).partition("\n")[0]
        raise RunError(
            f"{cause}\nNothing was freed, because only MLflow knows which models are registered."
        ) from None


def _holdings() -> Holdings:
    client = connect()
    holders = {
        (model.name, int(number))
        for model in all_pages(client.search_registered_models)
        for number in model.aliases.values()
    }
    versions = [
        (found.name, Version.of(found)) for found in all_pages(client.search_model_versions)
    ]
    return Holdings(
        {version.key for _, version in versions},
        {each.digest for name, each in versions if each.digest and (name, each.number) in holders},
    )
