"""The process of the embedded Prefect server. Its argument is a listening socket's descriptor."""

import socket
import sys

from corpusmill.lifeline import die_with_parent


def main() -> None:
    die_with_parent()
    import uvicorn
    from prefect.server.api.server import create_app

    # Ephemeral: it records runs but starts no scheduler, which would fire other people's work.
    app = create_app(ephemeral=True, final=True)
    config = uvicorn.Config(app, log_level="warning", lifespan="on", timeout_graceful_shutdown=5)
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])


if __name__ == "__main__":
    main()
