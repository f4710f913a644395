"""Following a page as its reader would: typing its commands and saving its recipes, in order."""

import re
import shutil
import sqlite3
from contextlib import closing

from promises.pages import ROOT, blocks
from promises.terminal import Terminal
from ruamel.yaml import YAML

PAGES = [ROOT / "README.md", ROOT / "docs/tutorial.md", *sorted(ROOT.glob("docs/guides/*.md"))]

_INSTALLS = "installs into the clone; .ci/run does, and the tests run in that environment"
_IN_S3 = "needs an object store; tests/scaling/test_workers.py runs a recipe on one"
_ON_SERVERS = "needs PostgreSQL and runs for ever; tests/scaling/test_workers.py starts these"
_DOCKER = "needs Docker; tests/infra/test_compose.py validates the stack"
_KUBERNETES = "needs a cluster; tests/infra/test_kubernetes.py checks the manifests"

# What the walkthroughs leave out, by page, and why. A key is the start of a command, or the heading
# of a whole section, or "" for the whole page.
NOT_RUN = {
    "README.md": {
        "make run": "installs, and downloads t5-small; the test runs its `demo` on a tiny T5",
        "make test": "is this suite",
        "source .venv": _INSTALLS,
    },
    "tutorial.md": {"make install": _INSTALLS, "source .venv": _INSTALLS},
    "retraining.md": {"": "tests/deployments/test_retraining_guide.py runs it, with MiniLM"},
    "scheduling.md": {"corpusmill up": "runs for ever; tests/deployments/test_up.py runs it"},
    "scaling.md": {
        "Keep results in S3": _IN_S3,
        "Share Prefect and MLflow": _ON_SERVERS,
        "Run the data steps on Ray": "needs a cluster; tests/scaling/test_cluster.py starts one",
    },
    "many-gpus.md": {
        "CORPUSMILL_RANKS=2": "takes two processes; tests/training/test_ranks.py trains with FSDP",
        "Several machines": "needs a cluster with GPUs",
        "python benchmarks/on_gpu.py": "needs a GPU",
    },
    "infrastructure.md": {
        "Start the Compose stack": _DOCKER,
        "docker build": "needs Docker; tests/infra/test_serving_image.py checks its packages",
        "kubectl": _KUBERNETES,
        "prefect work-pool create": _KUBERNETES,
    },
}


def steps(page, not_run=None):
    """The page's recipes and shell blocks, without what is listed as not run."""
    listed = NOT_RUN.get(page.name, {}) if not_run is None else not_run
    found = []
    for block in blocks("sh", "console", "yaml"):
        if block.page != page or "" in listed or block.heading in listed:
            continue
        lines = re.findall(r"(?:.*\\\n)*.*\n", block.code)
        code = "".join(line for line in lines if not line.startswith(tuple(listed)))
        if code.strip():
            found.append(block._replace(code=code))
    return found


class Reader(Terminal):
    def __init__(self, page, folder):
        super().__init__(folder)
        self.left = steps(page)

    def types(self, part):
        """Run the next block, which must have this text, and return what it prints."""
        block = self.left.pop(0)
        assert block.language == "sh" and part in block.code, str(block)
        return self.run(block.code)

    def saves_recipe(self):
        """The next block is a whole recipe, or has keys that replace those of the present one."""
        block, file, yaml = self.left.pop(0), self.folder / "recipe.yaml", YAML(typ="safe")
        assert block.language == "yaml", str(block)
        keys = yaml.load(block.code)
        if "name" in keys:
            file.write_text(block.code)
        else:
            yaml.dump(yaml.load(file) | keys, file)


def copy_state(source, target):
    """Replace a home's store and MLflow. Its Prefect server goes on, with all earlier runs."""
    for name in ("store", "serving", "mlflow/artifacts"):
        shutil.rmtree(target / name, ignore_errors=True)
        if (source / name).exists():
            shutil.copytree(source / name, target / name)
    # MLflow keeps its connections open, so the file itself must stay.
    (target / "mlflow").mkdir(parents=True, exist_ok=True)
    with (
        closing(sqlite3.connect(source / "mlflow/mlflow.db")) as old,
        closing(sqlite3.connect(target / "mlflow/mlflow.db")) as new,
    ):
        old.backup(new)
