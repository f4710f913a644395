"""`run --output`: copies the run's result out of the store: its model, else its last artifact."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from corpusmill.models.layout import MODEL
from corpusmill.steps.tokenizer import MODEL_TOKENIZER, TRAINED_TOKENIZER
from corpusmill.store import Artifact, Store, write_json
from corpusmill.utils.errors import InputError

# Lists what we copied, so that the next run replaces those files and no others.
_FILE_LIST = ".corpusmill-output.json"


def check_output_folder(folder: Path) -> None:
    is_taken = any(folder.iterdir()) if folder.is_dir() else folder.exists()
    if is_taken and not (folder / _FILE_LIST).is_file():
        raise InputError(
            f"--output: {folder} holds files that corpusmill did not write. "
            "Name a new or empty folder."
        )


def copy_result(outcome: Mapping[str, Any], folder: Path) -> None:
    files = _result_files(outcome)
    folder.mkdir(parents=True, exist_ok=True)
    if (folder / _FILE_LIST).is_file():
        for name in json.loads((folder / _FILE_LIST).read_bytes())["files"]:
            if (folder / name).resolve().is_relative_to(folder.resolve()):
                (folder / name).unlink(missing_ok=True)
    write_json(folder / _FILE_LIST, {"format": 1, "files": list(files)})
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, folder / name)


def _result_files(outcome: Mapping[str, Any]) -> dict[str, Path]:
    store, steps = Store.from_environment(), outcome["steps"]
    if outcome["model"]:
        export = store.open(next(step["path"] for step in steps if step["step"] == "finetune"))
        return _files(Artifact.of(export.fetch(MODEL)))
    artifacts = [store.open(step["path"]) for step in steps]
    if steps[-1]["step"] == "ingest":
        return {
            f"{number:03}/{name}": path
            for number, corpus in enumerate(artifacts)
            for name, path in _files(corpus).items()
        }
    if steps[-1]["step"] != "tokenizer":
        return _files(artifacts[-1])
    vocab, tokenizers = artifacts[-2:]
    # The main tokenizer's files go to the top level, so that AutoTokenizer can load the folder.
    main = MODEL_TOKENIZER if tokenizers.under(MODEL_TOKENIZER) else TRAINED_TOKENIZER
    return {
        **{name: path for name, path in _files(vocab).items() if name.endswith(".vocab")},
        **{name.removeprefix(f"{main}/"): path for name, path in _files(tokenizers).items()},
    }


def _files(artifact: Artifact) -> dict[str, Path]:
    folder = artifact.folder
    return {name: folder / name for name in artifact.files}
