"""The training process: reads a spec, and writes one JSON event a line to standard output."""

import json
import os
import signal
import sys
import threading
from pathlib import Path
from typing import Any

from corpusmill.errors import InputError
from corpusmill.lifeline import die_with_parent


def main() -> int:
    die_with_parent()
    events = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # What libraries print goes to the log, not among the events.
    stop = threading.Event()

    def report(event: str, **fields: Any) -> None:
        if event == "start":
            # Until now there was nothing to save, and SIGTERM could simply end the process.
            signal.signal(signal.SIGTERM, lambda *_: stop.set())
        events.write(json.dumps({"event": event, **fields}) + "\n")

    import torch

    # Adam's averages for rare tokens decay into denormal numbers, which slow a CPU severely.
    # Set before any worker thread exists, so that they all inherit it.
    torch.set_flush_denormal(True)

    from corpusmill.training.fitting import StoppedError, fit
    from corpusmill.training.spec import TrainingSpec

    try:
        fit(TrainingSpec.model_validate_json(Path(sys.argv[1]).read_bytes()), stop, report)
    except InputError as fault:
        report("fault", text=str(fault))
        return 2
    except StoppedError:
        print("Training was stopped by SIGTERM, and has left a checkpoint.", file=sys.stderr)
        return 128 + signal.SIGTERM
    return 0


if __name__ == "__main__":
    sys.exit(main())
