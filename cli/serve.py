"""The `serve` command."""

import signal
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from corpusmill.cli.options import ModelName, Port
from corpusmill.cli.terminal import printable, results, say
from corpusmill.cli.usage import Command
from corpusmill.serving.limits import Limits

if TYPE_CHECKING:
    from corpusmill.serving.source import Source

app = typer.Typer()

_USUAL = Limits()


@app.command(cls=Command)
def serve(
    model: ModelName,
    host: Annotated[
        str,
        typer.Option(
            metavar="ADDRESS", help="Any but loopback needs a token in CORPUSMILL_SERVE_TOKEN."
        ),
    ] = "127.0.0.1",
    port: Port = 8000,
    runtime: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="onnx, ctranslate2 or torch; by default the fastest that shipped."
        ),
    ] = None,
    max_body_bytes: Annotated[
        int, typer.Option(min=1, metavar="N", help="The largest request.")
    ] = _USUAL.body_bytes,
    max_inputs: Annotated[
        int, typer.Option(min=1, metavar="N", help="The most inputs in a request.")
    ] = _USUAL.inputs,
    max_queue: Annotated[
        int, typer.Option(min=1, metavar="N", help="The most inputs that may wait.")
    ] = _USUAL.queue,
    max_batch: Annotated[
        int, typer.Option(min=1, metavar="N", help="The most inputs that the model gets at once.")
    ] = _USUAL.batch,
    max_upload_seconds: Annotated[
        int, typer.Option(min=1, metavar="N", help="The time that a request has to arrive.")
    ] = _USUAL.upload_seconds,
    max_other_versions: Annotated[
        int,
        typer.Option(min=0, metavar="N", help="The most versions loaded beside the alias's."),
    ] = _USUAL.other_versions,
) -> None:
    """Answer over HTTP with a model, and follow its alias."""
    from corpusmill.serving.server import configure_process, open_server

    limits = Limits(
        max_body_bytes, max_inputs, max_queue, max_batch, max_upload_seconds, max_other_versions
    )
    # uvicorn raises the signal again once it has finished the accepted requests.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    configure_process()
    with suppress(KeyboardInterrupt), open_server(model, host, port, runtime, limits) as server:
        _announce(server.url, server.source)
        server.run()
    say("Stopped.")


def _announce(url: str, source: "Source") -> None:
    assert source.model
    version = f", version {source.model.version}," if source.model.version else ""
    line = f"Serving {source.name}{version} on {source.model.runtime} at {url}"
    results.print(printable(line), soft_wrap=True)
    if name := source.model.name:
        # An index must stay with one version. A chat may follow the alias.
        name = source.name if source.model.chats and source.model.version else name
        say(f'OpenAI clients take base_url="{url}/v1" and model="{name}".')
    say(f"Try it at {url}/docs. Ctrl-C stops it.")
