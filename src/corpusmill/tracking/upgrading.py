"""Migrates corpusmill's MLflow database, because a newer MLflow refuses an old schema."""

import logging
import sqlite3
from contextlib import closing
from pathlib import Path

from corpusmill.utils.errors import RunError

logger = logging.getLogger(__name__)


def upgrade_schema(database: Path) -> None:
    """Migrate a copy, because MLflow's migrations are not atomic. The old file is kept."""
    if not database.exists():
        return
    from alembic.util import CommandError
    from mlflow.store.db import utils

    with closing(sqlite3.connect(database)) as old:
        [(revision,)] = old.execute("SELECT version_num FROM alembic_version")
        if revision == utils._get_latest_schema_revision():
            return
        kept = database.with_suffix(f".{revision}.db")
        migrated = database.with_suffix(".upgrading.db")
        for copy in (kept, migrated):
            with closing(sqlite3.connect(copy)) as target:
                old.backup(target)
    engine = utils.create_sqlalchemy_engine(f"sqlite:///{migrated}")
    try:
        utils._upgrade_db(engine)
    except CommandError:
        kept.unlink()
        raise RunError(f"{database} was written by a newer MLflow. Upgrade mlflow.") from None
    else:
        with closing(sqlite3.connect(migrated)) as new, closing(sqlite3.connect(database)) as live:
            new.backup(live)  # Unlike a rename, this is safe while other connections are open.
    finally:
        engine.dispose()
        migrated.unlink()
    logger.info("Upgraded MLflow's database. The old one is kept as %s.", kept)
