"""The training process: reads a spec, and writes one JSON event a line to standard output.

With several GPUs it replaces itself with torchrun, which starts this module once for each GPU. The
ranks inherit its pipes, so they also exit when the parent does.
"""

import json
import os
import signal
import sys
import threading
from pathlib import Path
from typing import Any

from corpusmill.utils.environment import collect_garbage_as_usual, collect_garbage_rarely
from corpusmill.utils.errors import InputError
from corpusmill.utils.lifeline import die_with_parent


def main() -> int:
    die_with_parent()
    collect_garbage_rarely()
    from corpusmill.training import launching

    if launching.local_ranks() > 1:
        launching.exec_torchrun(sys.argv[1])
    events = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Send what libraries print to the log, so that stdout carries only events.
    stop = threading.Event()

    def report(event: str, **fields: Any) -> None:
        if event == "start" and not launching.ray_ranks():
            # From here on there is progress to save, so SIGTERM asks for a checkpoint first.
            signal.signal(signal.SIGTERM, lambda *_: stop.set())
        if launching.should_report(event):
            events.write(json.dumps({"event": event, **fields}) + "\n")

    from corpusmill.training.spec import StoppedError, TrainingSpec

    spec = TrainingSpec.model_validate_json(Path(sys.argv[1]).read_bytes())
    try:
        if launching.ray_ranks():
            from corpusmill.training.on_ray import fit_on_ray

            fit_on_ray(spec, report)
        else:
            launching.flush_denormals()
            from corpusmill.training.fitting import fit

            collect_garbage_as_usual()  # Reference cycles can keep large tensors alive.
            fit(spec, stop, report)
    except InputError as error:
        report("error", text=str(error))
        return 2
    except StoppedError:
        print("Training was stopped by SIGTERM, and has saved a checkpoint.", file=sys.stderr)
        return 128 + signal.SIGTERM
    return 0


if __name__ == "__main__":
    sys.exit(main())
