"""Setting up the SQLite files of Prefect and MLflow safely."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock


@contextmanager
def database_setup_lock(database: Path) -> Iterator[None]:
    """Lock `database` while the block creates or migrates it.

    Neither tool creates its tables in one transaction, so a kill during the first start would
    leave a file that never opens again. Such a file holds no runs yet, so it is deleted.
    """
    database.parent.mkdir(parents=True, exist_ok=True)
    unfinished = database.with_suffix(".unfinished")
    with FileLock(database.with_suffix(".lock")):
        if unfinished.exists():
            for suffix in ("", "-journal", "-wal", "-shm"):
                Path(f"{database}{suffix}").unlink(missing_ok=True)
        if not database.exists():
            unfinished.touch()
        yield
        unfinished.unlink(missing_ok=True)
