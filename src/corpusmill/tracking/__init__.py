"""Everything that talks to MLflow."""

import os

# By default MLflow retries for about four minutes; the tasks have their own retries.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
