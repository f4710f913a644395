"""The process of `up`'s MLflow server. Its argument is a listening socket's descriptor.

`mlflow server` takes no open socket, and starts further processes that would outlive it.
"""

import os

from corpusmill.utils.environment import collect_garbage_rarely
from corpusmill.utils.lifeline import die_with_parent
from corpusmill.utils.loopback import serve


def main() -> None:
    die_with_parent()
    collect_garbage_rarely()
    from corpusmill.tracking.connection import client_for, local_artifacts, local_database_uri

    client_for(local_database_uri())  # This creates or upgrades the database.
    # `mlflow server` configures the app through these variables.
    os.environ["_MLFLOW_SERVER_FILE_STORE"] = local_database_uri()
    os.environ["_MLFLOW_SERVER_REGISTRY_STORE"] = local_database_uri()
    os.environ["_MLFLOW_SERVER_ARTIFACT_ROOT"] = local_artifacts().as_uri()
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    from mlflow.server.fastapi_app import app

    serve(app)


if __name__ == "__main__":
    main()
