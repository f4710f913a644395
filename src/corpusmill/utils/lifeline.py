"""Child processes that cannot outlive their parent."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any


def start_child(module: str, *arguments: str, **options: Any) -> "subprocess.Popen[str]":
    """Run `python -m module`, which must call `die_with_parent` first.

    It gets its own session, so that Ctrl-C reaches only the parent, which then stops it cleanly.
    """
    environment = {
        **options.pop("env", os.environ),
        # The child finds the same plug-ins and the same corpusmill as we do.
        "PYTHONPATH": os.pathsep.join(os.path.abspath(entry) for entry in sys.path),  # noqa: PTH100
    }
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        stdin=subprocess.PIPE,
        env=environment,
        start_new_session=True,
        text=True,
        **options,
    )


def die_with_parent(cleanup: Callable[[], object] = lambda: None) -> None:
    """Exit when standard input closes. Only the parent holds that pipe; even SIGKILL closes it."""

    def wait() -> None:
        while os.read(0, 1024):
            pass
        try:
            cleanup()
        finally:
            os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def end_child(child: "subprocess.Popen[str]", timeout_seconds: float) -> None:
    """Ask the child to end, and kill it if it does not."""
    child.terminate()
    try:
        with suppress(subprocess.TimeoutExpired):
            child.wait(timeout_seconds)
    finally:
        child.kill()
        child.wait()
        for pipe in (child.stdin, child.stdout):
            if pipe:
                pipe.close()
