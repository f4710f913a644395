"""Writes an archive of exports, a store and a registered version, for later releases to open.

    python tests/promises/keep_samples.py formats-N

Run it once when a stored format gets a new version. A file in samples/ is never written again.
The JSON samples beside the archives are copies of an alias's tag, a login and a deployment.
"""

import json
import os
import re
import shutil
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

import workshop
from objectives import toys

from corpusmill import load_model
from corpusmill.evaluation.results import read_results
from corpusmill.flows import train
from corpusmill.steps import finetune
from corpusmill.steps.order import run_until
from corpusmill.tracking.connection import connect
from corpusmill.training.fitting import fit
from corpusmill.training.spec import StoppedError

SHAPE = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
SHAPE |= {"initializer_range": 0.2, "hidden_dropout_prob": 0.0}
BERT = {"model_type": "bert", **SHAPE, "intermediate_size": 32, "max_position_embeddings": 32}
GPT2 = {"model_type": "gpt2", "n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 48}
T5 = {"model_type": "t5", "d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
T5 |= {"dropout_rate": 0.0}
PLUG_IN = """from corpusmill.transforms import TextTransform


class Spelling(TextTransform):
    def change(self, text):
        return text.replace("hound", "dog")
"""
STOPPED_AT = 20


def recipe(folder, task, rows, config, **settings):
    folder.mkdir(parents=True)
    (folder / "mine.py").write_text(PLUG_IN)
    defaults = {
        "model": {"config": config},
        "tokenizer": {"mode": "replace", "type": "bpe", "size": 120},
    }
    return toys.recipe_for(folder, task, rows, None, 600, 0.005, **defaults | settings)


def classifier(folder):
    rows = [{"text": text, "label": label} for text, label in workshop.labelled_rows(300)]
    words = {"mode": "replace", "type": "word"}
    settings = {"name": "things", "tokenizer": words, "transforms": ["normalize", "lowercase"]}
    return recipe(folder, "text-classification", rows, BERT, **settings)


def keep_exports(work, kept):
    pairs = [{"source": s, "target": t} for s, t in workshop.translated_rows(300)]
    markers = {"prefix": {"src_prefix": "<de>", "tgt_prefix": "<out>"}}
    translating = {"transforms": ["mine:Spelling", markers, "tokendrop"]}
    question = {"question": "is there a", "context": "my old horse was here"}
    tasks = {
        "seq2seq": (pairs, T5, translating, ["hound", "old cat"]),
        "token-classification": (toys.tagged_rows(), BERT, {}, ["my big saw was here"]),
        "question-answering": (toys.questions(), BERT, {}, [question]),
        "masked-lm": (toys.paired_texts(), BERT, {}, ["cat a dog <mask> plum here"]),
        "causal-lm": (toys.instructions(), GPT2, {}, ["my old horse", "the red plum"]),
        "token-detection": (toys.paired_texts(), BERT, {}, ["cat a dog saw plum here"]),
    }
    for task, (rows, config, settings, inputs) in tasks.items():
        job = workshop.job_of(recipe(work / task, task, rows, config, **settings))
        keep_export(run_until(job, "finetune")["finetune"].folder / "model", inputs, kept / task)


def keep_export(export, inputs, kept):
    shutil.copytree(export, kept / "model")
    answers = {"inputs": inputs, "answers": load_model(export).predict(inputs)}
    (kept / "answers.json").write_text(json.dumps(answers))


def keep_home(home, kept):
    """A promoted run, and a second training that was stopped."""
    file = classifier(kept / "project")
    outcome = train(file)
    keep_export(
        outcome["model"], ["My old DOG", "a red plum"], kept / "exports/text-classification"
    )
    scored = next(step["path"] for step in outcome["steps"] if step["name"] == "evaluate")
    tested = [result.input["text"] for result in read_results(Path(scored))]
    version = connect().get_model_version_by_alias("things", "champion")
    shutil.copytree(version.source.removeprefix("file://"), kept / "version")
    expected = {"tested": tested, "tags": version.tags, "stopped_at": STOPPED_AT}
    (kept / "facts.json").write_text(json.dumps(expected))

    finetune.train_in_child = train_until_stopped
    with suppress(StoppedError):
        run_until(workshop.job_of(file, "seed=1"), "finetune")
    shutil.copytree(home / "store", kept / "store", ignore=shutil.ignore_patterns("locks", "users"))
    # No digest covers the paths in these, which are of no use on another machine.
    for path in [
        *kept.glob("store/notes/*"),
        *kept.glob("version/*.yaml"),
        kept / "version/MLmodel",
    ]:
        text = path.read_text().replace(str(kept), "/sample").replace(str(home), "/sample/home")
        path.write_text(re.sub(r"\S+/(pyfunc_model.py)", r"/sample/\1", text))


def train_until_stopped(spec, _):
    stop = threading.Event()
    spec.checkpoints.mkdir(parents=True, exist_ok=True)
    fit(spec, stop, lambda event, step=0, **_: step == STOPPED_AT and stop.set())


if __name__ == "__main__":
    archive = Path(__file__).with_name("samples") / sys.argv[1]
    if archive.with_suffix(".tar.xz").exists():
        sys.exit(f"The sample {sys.argv[1]} exists already. Choose a new name.")
    sys.dont_write_bytecode = True
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        os.environ["CORPUSMILL_HOME"] = str(work / "other home")
        keep_exports(work, work / "kept" / "exports")
        os.environ["CORPUSMILL_HOME"] = str(work / "home")
        keep_home(work / "home", work / "kept")
        shutil.make_archive(str(archive), "xztar", work / "kept")
