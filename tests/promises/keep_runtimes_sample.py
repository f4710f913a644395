"""Writes an archive of ONNX and CTranslate2 exports, for later releases to open.

    python tests/promises/keep_runtimes_sample.py runtimes-N

For each format, it has the folder that `export` wrote, the registered version's tags and files, and
a server's folder, with served.json and its download.
"""

import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from formats.learners import TASKS, run, write_recipe
from in_process import train_here
from serving.lab import serving

from corpusmill import load_model
from corpusmill.cli.output import export_model
from corpusmill.steps import finetune
from corpusmill.tracking.connection import connect

INPUTS = {"text-classification": ["My old DOG", "a red plum"], "seq2seq": ["OLD cat", "big dog"]}


def keep(name, work, kept):
    runtime, model, home = TASKS[name].format, f"{name}@champion", work / "home"
    work.mkdir()
    os.environ["CORPUSMILL_HOME"] = str(home)
    os.environ["CORPUSMILL_STORE"] = str(work / "store")
    run(write_recipe(work, name), f"export={{formats: [{runtime}], int8: true}}")
    export_model(model, kept / "export")
    version = connect().get_model_version(name, "1")
    files = Path(connect().get_model_version_download_uri(name, "1").removeprefix("file://"))
    shutil.copytree(files.parent, kept / "registered")

    os.environ["CORPUSMILL_STORE"] = str(work / "empty store")  # So that the server downloads.
    with serving(model):
        [served] = home.glob("serving/*/")
    shutil.copytree(served, kept / "served", ignore=shutil.ignore_patterns("locks", "users"))

    answers = load_model(kept / "export", runtime=runtime).predict(INPUTS[name])
    facts = {"name": name, "tags": version.tags, "folder": files.name}
    facts |= {"inputs": INPUTS[name], "answers": answers}
    (kept / "facts.json").write_text(json.dumps(facts))
    # No digest covers the paths in these, which are of no use on another machine.
    version_files = kept / "registered" / files.name
    with_paths = [*version_files.glob("*.yaml"), version_files / "MLmodel"]
    for path in [kept / "served/served.json", *with_paths]:
        text = path.read_text().replace(str(served), "/sample/served").replace(str(work), "/sample")
        path.write_text(re.sub(r"\S+/(pyfunc_model.py)", r"/sample/\1", text))


if __name__ == "__main__":
    archive = Path(__file__).with_name("samples") / sys.argv[1]
    if archive.with_suffix(".tar.xz").exists():
        sys.exit(f"The sample {sys.argv[1]} exists already. Choose a new name.")
    finetune.train_in_child = train_here
    with tempfile.TemporaryDirectory() as scratch:
        for task in INPUTS:
            keep(task, Path(scratch, task), Path(scratch, "kept", TASKS[task].format))
        kept = Path(scratch, "kept")
        shutil.make_archive(str(archive), "xztar", kept, owner="root", group="root")
