"""The process of the embedded Prefect server. Its argument is a listening socket's descriptor."""

from corpusmill.utils.environment import collect_garbage_rarely
from corpusmill.utils.lifeline import die_with_parent
from corpusmill.utils.loopback import serve


def main() -> None:
    die_with_parent()
    collect_garbage_rarely()
    from prefect.server.api.server import create_app

    # An ephemeral server has no scheduler, so it starts none of the deployments in the database.
    serve(create_app(ephemeral=True, final=True))


if __name__ == "__main__":
    main()
