"""How long people wait, each as a whole process. It needs a quiet machine and 6 GB of disk.

python benchmarks/waiting.py --data DATA [--skip-gigabyte] [--model NAME]
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pairs

from corpusmill.utils.login import stack_login
from corpusmill.utils.loopback import Addresses, running_stack

CORPUSMILL = [str(Path(sys.executable).with_name("corpusmill"))]
EMPTY_FLOW = """
import sys
from prefect import flow, task

@task
def nothing(): pass

@flow
def empty():
    for _ in range(int(sys.argv[1])):
        nothing()

empty()
"""
ONE_MLFLOW_RUN = """
import mlflow

with mlflow.start_run():
    pass
"""
TASKS = 10  # resolve, the seven steps, the rival's scoring and publish.
REPEATS = 5
PAIRS_IN_A_GIGABYTE = 5_900_000


def run(command: list[str], **environment: str) -> tuple[float, str]:
    started = time.perf_counter()
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return time.perf_counter() - started, done.stdout


def show(what: str, seconds: list[float]) -> float:
    median = statistics.median(seconds)
    print(f"{what:46}{median:6.2f} s   ({min(seconds):.2f} to {max(seconds):.2f})", flush=True)
    return median


def repeated(what: str, *arguments: str) -> None:
    show(what, [run([*CORPUSMILL, *arguments])[0] for _ in range(REPEATS)])


def first_run(recipe: str) -> None:
    seconds, printed = run([*CORPUSMILL, "run", recipe, "--json"])
    outcome = json.loads(printed)
    [finetune] = (step for step in outcome["steps"] if step["step"] == "finetune")
    training = json.loads(Path(finetune["path"], "training.json").read_bytes())["seconds"]
    scoring = sum(step["seconds"] for step in outcome["steps"] if step["step"] == "evaluate")
    rest = seconds - training - scoring
    print(
        f"First run: {seconds:.0f} s, of which {training:.0f} training and {scoring:.0f} scoring; "
        f"all else {rest:.0f} s, or {rest / seconds:.1%}. "
        f"Accuracy {outcome['metrics']['accuracy']:.3f}"
    )


def beside_empty_flow(where: str, recipe: str, **prefect: str) -> None:
    """Alternates the two, so that both meet the same load. The first pair only warms up."""
    empty = [sys.executable, "-c", EMPTY_FLOW, str(TASKS)]
    rounds = [
        (run([*CORPUSMILL, "run", recipe])[0], run(empty, **prefect)[0]) for _ in range(REPEATS + 1)
    ]
    ours, theirs = map(list, zip(*rounds[1:], strict=True))
    ratio = show(f"Cached run, {where}", ours) / show(f"Empty flow, {where}", theirs)
    print(f"{'  ratio':46}{ratio:6.2f}")


@contextmanager
def local_stack() -> Iterator[Addresses]:
    command = [*CORPUSMILL, "up", "--prefect-port", "0", "--mlflow-port", "0"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as up:
        try:
            while not (addresses := running_stack()):
                if up.poll() is not None:
                    raise SystemExit("`corpusmill up` ended.")
                time.sleep(1)
            time.sleep(20)  # Its workers are still starting.
            yield addresses
        finally:
            up.terminate()


def plan_a_gigabyte(data: Path, folder: Path) -> None:
    pairs.append_pairs(data, folder, range(PAIRS_IN_A_GIGABYTE))
    files = {side: f"{side}.txt" for side in pairs.SIDES}
    size = sum((folder / name).stat().st_size for name in files.values())
    recipe = {"name": "large", "task": "seq2seq", "data": {"pairs": {"train": files}}}
    recipe |= {"model": "google-t5/t5-small", "checks": {"max_unknown": None}}
    (file := folder / "large.yaml").write_text(json.dumps(recipe))
    run([*CORPUSMILL, "run", str(file), "--until", "tokenizer"])
    repeated(f"plan, {size / 1e9:.2f} GB of unchanged corpora", "plan", str(file))


def measure(options: argparse.Namespace, folder: Path) -> None:
    os.environ["CORPUSMILL_HOME"] = str(folder / "home")
    servers_elsewhere = ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "PREFECT_API_URL")
    for name in ("CORPUSMILL_STORE", *servers_elsewhere):
        os.environ.pop(name, None)
    shutil.copytree(options.data / "banking77", folder / "data", copy_function=shutil.copyfile)
    corpus = {"train": "data/train.csv", "test": "data/test.csv", "columns": {"label": "category"}}
    settings = {"name": "banking77", "task": "text-classification", "data": {"banking": corpus}}
    (file := folder / "recipe.yaml").write_text(json.dumps(settings | {"model": options.model}))
    recipe, prefect = str(file), {"PREFECT_HOME": str(folder / "prefect")}
    prefect["PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS"] = "120"  # For its first start.
    repeated("--help", "--help")
    first_run(recipe)
    repeated("plan", "plan", recipe)
    beside_empty_flow("embedded", recipe, **prefect)
    with local_stack() as up:
        servers = {"PREFECT_API_URL": f"{up.prefect}/api", "MLFLOW_TRACKING_URI": str(up.mlflow)}
        login = stack_login()
        servers["PREFECT_API_AUTH_STRING"] = login.auth_string
        servers["MLFLOW_TRACKING_USERNAME"] = login.user
        servers["MLFLOW_TRACKING_PASSWORD"] = login.password
        beside_empty_flow("against `corpusmill up`", recipe, **prefect, **servers)
        tracked = [sys.executable, "-c", EMPTY_FLOW + ONE_MLFLOW_RUN, str(TASKS)]
        seconds = [run(tracked, **prefect, **servers)[0] for _ in range(REPEATS)]
        show("Empty flow, and one empty MLflow run", seconds)
    if not options.skip_gigabyte:
        plan_a_gigabyte(options.data, folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds banking77 and multi30k")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--skip-gigabyte", action="store_true")
    with tempfile.TemporaryDirectory() as scratch:
        measure(parser.parse_args(), Path(scratch))
