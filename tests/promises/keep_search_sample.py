"""Writes an archive of search models, for later releases to open.

    python tests/promises/keep_search_sample.py search-N

It has an embedding model and a reranker, each in torch and in int8, and their answers.
"""

import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from promises.keep_drift_sample import anonymous
from search.test_use import TEXTS, exported, prompted_in
from toy_search import save_search_bert

from corpusmill import load_model

INPUTS = {
    "embedding": [{"query": TEXTS[0]}, {"document": TEXTS[1]}],
    "reranking": [{"query": TEXTS[0], "document": text} for text in TEXTS[1:3]],
}


def main(name):
    archive = Path(__file__).absolute().with_name("samples") / f"{name}.tar.xz"
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        base = save_search_bert(work / "base")
        for task in INPUTS:
            (work / task).mkdir()
        models = {
            "embedding": prompted_in(work / "embedding", base),
            "reranking": exported(work / "reranking", str(base), "reranking"),
        }
        for task, model in models.items():
            for runtime, export in (("torch", model.torch), ("int8", model.int8)):
                kept = work / "kept" / f"{task}-{runtime}"
                shutil.copytree(export, kept / "model")
                answers = load_model(kept / "model").predict(INPUTS[task])
                content = {"inputs": INPUTS[task], "answers": answers}
                (kept / "answers.json").write_text(json.dumps(content))
        with tarfile.open(archive, "x:xz") as tar:
            tar.add(work / "kept", ".", filter=anonymous)


if __name__ == "__main__":
    main(sys.argv[1])
