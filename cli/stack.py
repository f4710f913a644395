"""The `up`, `password` and `deploy` commands."""

import os
import signal
import sys
from contextlib import suppress

import typer

from corpusmill.cli.options import Overrides, Port, RecipeFile
from corpusmill.cli.terminal import results, say
from corpusmill.cli.usage import Command
from corpusmill.utils.environment import home
from corpusmill.utils.login import stack_login
from corpusmill.utils.loopback import Addresses
from corpusmill.utils.urls import redact

app = typer.Typer()


@app.command(cls=Command)
def up(prefect_port: Port = 4200, mlflow_port: Port = 5000) -> None:
    """Run Prefect, MLflow and workers on this machine, until Ctrl-C."""
    from corpusmill.deployments import stack

    def ready(addresses: Addresses) -> None:
        count = len(stack.gpus())
        workers = f"one for each GPU ({count})" if count else "one that trains without a CUDA GPU"
        _show(f"Prefect  {addresses.prefect}")
        _show(f"MLflow   {addresses.mlflow or redact(os.environ['MLFLOW_TRACKING_URI'])}")
        _show(f"Workers  one for the data steps, and {workers}")
        _show(f"Logs     {home() / 'logs'}")
        _show("Login    `corpusmill password` shows it")
        say("Ready for `corpusmill deploy` and `corpusmill run`. Ctrl-C stops it all.")

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        stack.up(prefect_port, mlflow_port, ready)
    say("Stopped.")


@app.command(cls=Command)
def password() -> None:
    """Show the login for the Prefect and MLflow pages of `up`. A pipe gets the password alone."""
    login = stack_login()
    if sys.stdout.isatty():
        _show(f"Prefect  {login.auth_string}")
        _show(f"MLflow   user {login.user}, password {login.password}")
    else:
        print(login.password)


@app.command(cls=Command)
def deploy(recipe_file: RecipeFile, overrides: Overrides = None) -> None:
    """Make a recipe a Prefect deployment, with its schedule."""
    from corpusmill.flows import prefect_server
    from corpusmill.recipe import load_recipe

    recipe = load_recipe(recipe_file, overrides or ())
    with prefect_server():
        from corpusmill.deployments import deploying
        from corpusmill.tasks.links import prefect_page

        page = prefect_page("deployment", deploying.deploy(recipe, recipe_file.parent))
    when = f"{recipe.schedule}, and " if recipe.schedule else ""
    _show(f"Deployed {recipe.name}. It runs {when}when you start it in Prefect.")
    if page:
        _show(page)
    else:
        say("Nothing runs until `corpusmill up` does.")


def _show(line: str) -> None:
    results.print(line, soft_wrap=True)
