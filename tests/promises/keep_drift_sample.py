"""Writes an archive of an export with a summary of its inputs, for later releases to open.

    python tests/promises/keep_drift_sample.py drift-N

It has the export, a log, and what `drift --json` printed for the two.
"""

import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from in_process import train_here
from quality.test_drift import STRANGE, USUAL, drift, exported, log_of, recipe_in, texts
from workshop import save_tiny_bert

from corpusmill.steps import finetune


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def main(name):
    archive = Path(__file__).absolute().with_name("samples") / f"{name}.tar.xz"
    finetune.train_in_child = train_here
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        os.environ["CORPUSMILL_HOME"] = str(work / "home")
        export = exported(recipe_in(work, save_tiny_bert(work / "base")))
        shutil.copytree(export.folder / "model", work / "kept/model")
        os.chdir(work / "kept")
        log = log_of(Path(), [*texts(USUAL), *STRANGE])
        Path("outcome.json").write_text(json.dumps(drift("model", log, "--json")))
        with tarfile.open(archive, "x:xz") as tar:
            tar.add(".", filter=anonymous)


if __name__ == "__main__":
    main(sys.argv[1])
