"""A local Prefect server's process: python -m corpusmill.flows.server SOCKET_FD [--embedded]."""

import sys

from corpusmill.flows.busy_database import retry_when_busy
from corpusmill.utils.environment import collect_garbage_rarely
from corpusmill.utils.lifeline import die_with_parent
from corpusmill.utils.serving import serve


def main() -> None:
    die_with_parent()
    collect_garbage_rarely()
    from prefect.server.api.server import create_app

    # An ephemeral server has no scheduler, so it starts none of the deployments in the database.
    app = create_app(ephemeral="--embedded" in sys.argv, final=True)
    serve(retry_when_busy(app))


if __name__ == "__main__":
    main()
