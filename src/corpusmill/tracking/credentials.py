"""Gives MLflow's client the password of `up`'s server.

MLflow's own variables would not do: it sends them to every server that the process calls, which
may be another registry, or whichever program has the port after `up` has ended.
"""

from __future__ import annotations

import os
from functools import partial
from typing import TYPE_CHECKING

from corpusmill.utils.login import stack_login
from corpusmill.utils.loopback import no_proxy, stack_server

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.utils.rest_utils import MlflowHostCreds


def with_stack_login(client: MlflowClient) -> MlflowClient:
    """Make the client choose its credentials anew for each request over HTTP."""
    tracking = client._tracking_client
    if tracking.tracking_uri.startswith("http://"):
        tracking.store.get_host_creds = partial(_credentials, tracking.tracking_uri)
    if str(client._registry_uri).startswith("http://"):
        registry = client._get_registry_client()
        registry.store.get_host_creds = partial(_credentials, registry.registry_uri)
    return client


def _credentials(uri: str) -> MlflowHostCreds:
    from mlflow.utils.credentials import get_default_host_creds
    from mlflow.utils.rest_utils import MlflowHostCreds

    if address := stack_server(uri):
        os.environ.update(no_proxy())
        login = stack_login()
        return MlflowHostCreds(address, login.user, login.password)
    credentials: MlflowHostCreds = get_default_host_creds(uri)
    return credentials
