"""Runs a command, and holds SIGTERM back from it until its training has written a checkpoint.

    python -m corpusmill.deployments.graceful prefect worker start --pool corpusmill-gpu

On SIGTERM, Prefect's worker exits without waiting for its runs. A container ends with it, however
long its grace period is.
"""

import signal
import subprocess
import sys
from contextlib import suppress

import psutil  # type: ignore[import-untyped]

from corpusmill.training.launching import SECONDS_TO_CHECKPOINT


def main() -> int:
    command = subprocess.Popen(sys.argv[1:])

    def stop(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        _stop_training()
        command.terminate()

    signal.signal(signal.SIGTERM, stop)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # A terminal sends Ctrl-C to the command too.
    status = command.wait()
    return 128 - status if status < 0 else status


def _stop_training() -> None:
    trainers = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if "corpusmill.training" in process.cmdline():
                process.terminate()
                trainers.append(process)
    psutil.wait_procs(trainers, timeout=SECONDS_TO_CHECKPOINT)


if __name__ == "__main__":
    sys.exit(main())
