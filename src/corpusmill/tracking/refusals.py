"""Tells a server's refusal (status 401 or 403) from an outage, because waiting does not cure it."""

import re

from corpusmill.utils.errors import InputError

_VARIABLES = "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN"


def refusal(error: BaseException, address: str) -> InputError | None:
    """The error to raise if `error` means that MLflow at `address` refused us, else None."""
    status = _status(error)
    if status == 401:
        return InputError(f"MLflow at {address} needs a valid login. Set {_VARIABLES}.")
    if status == 403 and "Invalid Host header" in str(error):
        return InputError(
            f"MLflow at {address} refuses requests under this host name. Add the name to "
            "MLFLOW_SERVER_ALLOWED_HOSTS on the server."
        )
    if status == 403:
        return InputError(
            f"MLflow at {address} denies permission. Set {_VARIABLES}, to an account that may "
            "edit this experiment and registered model."
        )
    return None


def _status(error: BaseException) -> int | None:
    # Uploads and downloads fail with the HTTP library's error, or with its text inside MLflow's.
    if found := re.search(r"\b(40[13]) Client Error", str(error)):
        return int(found[1])
    status_of_mlflow_error = getattr(error, "get_http_status_code", None)
    return int(status_of_mlflow_error()) if status_of_mlflow_error else None
