"""Messages and progress bars. They go to standard error, and results to standard output."""

import json
import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

from rich.console import Console
from rich.text import Text

from corpusmill.utils import progress
from corpusmill.utils.urls import redact

# Without markup and emoji codes, users' text is printed as it stands.
results = Console(markup=False, emoji=False, highlight=False)
messages = Console(markup=False, emoji=False, highlight=False, stderr=True)

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Escape control characters, so that text from a data file cannot control the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda found: f"\\x{ord(found[0]):02x}", text)


def say(text: str, label: str = "", style: str = "") -> None:
    messages.print(Text.assemble((label, style), printable(redact(text))), soft_wrap=True)


def print_error(text: str) -> None:
    say(text, "Error: ", "bold red")


def print_json(value: object) -> None:
    """Print JSON on one line. Unicode line separators are escaped, as some readers split there."""
    line = json.dumps(value, ensure_ascii=False)
    line = re.sub(r"[\x7f-\x9f\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", line)
    sys.stdout.buffer.write(line.encode(errors="backslashreplace") + b"\n")


@contextmanager
def running_flow() -> Iterator[None]:
    """Keep standard output free for results while a flow runs, and explain a Ctrl-C."""
    try:
        with redirect_stdout(sys.stderr):  # Ray prints there when a node dies.
            yield
    except KeyboardInterrupt:
        say("Stopped. The work so far is kept, and the same command goes on from there.")
        raise


class _MessageHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label = "Warning: " if record.levelno >= logging.WARNING else ""
        say(record.getMessage(), label, "bold yellow")


def take_over_logging() -> None:
    log = logging.getLogger("corpusmill")
    log.addHandler(_MessageHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    if messages.is_terminal:
        progress.show_with(_bar)


@contextmanager
def _bar(label: str, total: int | None) -> Iterator[progress.Update]:
    from rich import progress as bars

    timer = bars.TimeRemainingColumn() if total else bars.TimeElapsedColumn()
    with bars.Progress(
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TextColumn("{task.fields[status]}", markup=False),
        timer,
        console=messages,
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
    ) as display:
        task = display.add_task(printable(label), total=total, status="")

        def update(done: int, remark: str) -> None:
            count = f"{done:,}/{total:,}" if total else f"{done:,}"
            display.update(task, completed=done, status=f"{count} {remark}")

        yield update
