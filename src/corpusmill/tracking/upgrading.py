"""Bringing our own MLflow database up to a newer MLflow, which would refuse to open it."""

import logging
import sqlite3
from contextlib import closing
from pathlib import Path

from corpusmill.utils.errors import RunError

logger = logging.getLogger(__name__)


def upgrade_schema(database: Path) -> None:
    """MLflow's migrations are no transaction, so they run on a copy. The old file is kept."""
    if not database.exists():
        return
    from alembic.util import CommandError
    from mlflow.store.db import utils

    with closing(sqlite3.connect(database)) as old:
        [(revision,)] = old.execute("SELECT version_num FROM alembic_version")
        if revision == utils._get_latest_schema_revision():
            return
        kept, draft = (database.with_suffix(f".{name}.db") for name in (revision, "upgrading"))
        for copy in (kept, draft):
            with closing(sqlite3.connect(copy)) as target:
                old.backup(target)
    engine = utils.create_sqlalchemy_engine(f"sqlite:///{draft}")
    try:
        utils._upgrade_db(engine)
    except CommandError:
        kept.unlink()
        raise RunError(f"{database} was written by a newer MLflow. Upgrade mlflow.") from None
    else:
        with closing(sqlite3.connect(draft)) as new, closing(sqlite3.connect(database)) as target:
            new.backup(target)  # One transaction, which other open connections see too.
    finally:
        engine.dispose()
        draft.unlink()
    logger.info("Upgraded MLflow's database. The old one is kept as %s.", kept)
