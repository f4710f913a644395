"""The wrapper that lets training write a checkpoint before its worker gets SIGTERM."""

import subprocess
import sys

# As Prefect's worker does, this exits at once on SIGTERM. It says what it saw at that moment.
WORKER = """
import os, signal, subprocess, sys
def stop(*_):
    print("saved" if os.path.exists("checkpoint") else "lost", flush=True)
    os._exit(7)
signal.signal(signal.SIGTERM, stop)
subprocess.run([sys.executable, "trainer.py", "corpusmill.training"])
while True:
    signal.pause()
"""
TRAINER = """
import signal, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
signal.alarm(60)
print("training", flush=True)
signal.sigwait([signal.SIGTERM])
time.sleep(0.3)
open("checkpoint", "w").close()
"""


def test_the_worker_gets_sigterm_only_after_the_checkpoint(tmp_path):
    (tmp_path / "trainer.py").write_text(TRAINER)
    wrapper = [sys.executable, "-P", "-m", "corpusmill.deployments.graceful"]
    with subprocess.Popen(
        [*wrapper, sys.executable, "-c", WORKER], cwd=tmp_path, stdout=subprocess.PIPE, text=True
    ) as process:
        assert process.stdout.readline() == "training\n"
        process.terminate()
        assert process.stdout.readline() == "saved\n"
    assert process.returncode == 7
