"""The process of `up`'s MLflow server. Its argument is a listening socket's descriptor.

`mlflow server` takes no open socket, and starts further processes that would outlive it.
"""

import os
import secrets
import shutil

from corpusmill.utils.environment import collect_garbage_rarely, home
from corpusmill.utils.lifeline import die_with_parent
from corpusmill.utils.login import stack_login
from corpusmill.utils.serving import serve

# Without the cache, MLflow hashes the password for every request.
_AUTH_CONFIG = """\
[mlflow]
database_uri = sqlite:///{database}
default_permission = NO_PERMISSIONS
auth_cache_ttl_seconds = 3600
"""


def main() -> None:
    die_with_parent()
    collect_garbage_rarely()
    from corpusmill.tracking.connection import (
        client_for,
        database_uri,
        local_artifacts,
        local_database_uri,
    )

    client_for(local_database_uri())  # This creates or upgrades the database.
    # `mlflow server` configures the app through these variables.
    os.environ["_MLFLOW_SERVER_FILE_STORE"] = local_database_uri()
    os.environ["_MLFLOW_SERVER_REGISTRY_STORE"] = database_uri() or local_database_uri()
    os.environ["_MLFLOW_SERVER_ARTIFACT_ROOT"] = local_artifacts().as_uri()
    os.environ["_MLFLOW_SGI_NAME"] = "uvicorn"
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    _configure_authentication()
    from mlflow.server.auth import create_app

    serve(create_app())


def _configure_authentication() -> None:
    """Make our login MLflow's only user. As the admin, it sees all earlier runs and models."""
    # MLflow reads the admin's password only into an empty user database, so each start has one.
    folder = home() / "mlflow" / "auth"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(0o700)
    config = folder / "config.ini"
    database = str(folder / "users.db").replace("%", "%%")  # The escape of an ini file.
    config.write_text(_AUTH_CONFIG.format(database=database))
    login = stack_login()
    os.environ["MLFLOW_AUTH_CONFIG_PATH"] = str(config)
    os.environ["MLFLOW_AUTH_ADMIN_USERNAME"] = login.user
    os.environ["MLFLOW_AUTH_ADMIN_PASSWORD"] = login.password
    os.environ["MLFLOW_FLASK_SERVER_SECRET_KEY"] = secrets.token_hex(32)


if __name__ == "__main__":
    main()
