"""`corpusmill.finetune`: the run's own steps on rows in memory, without Prefect or MLflow."""

import copy
import json
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from corpusmill.api.trained_model import TrainedModel
from corpusmill.evaluation.results import read_results, scored
from corpusmill.evaluation.scores import METRICS
from corpusmill.models import hf, own_code
from corpusmill.models.layout import MODEL, is_export
from corpusmill.objectives import OBJECTIVES
from corpusmill.recipe import parse_recipe
from corpusmill.steps.export import export_records
from corpusmill.steps.order import run_until
from corpusmill.steps.resolve import pin_model, resolve_job
from corpusmill.store import Store
from corpusmill.transforms.shipping import EXPORT_SUBFOLDER
from corpusmill.utils.errors import InputError

Metrics = Callable[[list[Any], list[Any]], Mapping[str, float]]
"""Takes all predictions and all references."""


class Finetuned(TrainedModel):
    """A trained model. It unpacks as `model, tokenizer`."""

    def __init__(
        self,
        export: Path,
        metrics: dict[str, float],
        exports: list[dict[str, Any]],
        workspace: tempfile.TemporaryDirectory[str],
    ) -> None:
        super().__init__(export)
        self.model, self.tokenizer = self._predictor.loaded()
        # The files last as long as the model, which may be unpacked and trained further.
        weakref.finalize(self.model, workspace.cleanup)
        self.metrics = metrics
        self.exports = exports
        """A record for each of `export.formats`, as in `run --json`."""

    def __repr__(self) -> str:
        return f"<Finetuned {type(self.model).__name__}, metrics {self.metrics}>"

    def __iter__(self) -> Iterator[Any]:
        return iter((self.model, self.tokenizer))


def finetune(
    base: Any,
    rows: Any,
    *,
    task: str = "text-classification",
    valid: Any = None,
    test: Any = None,
    columns: Mapping[str, Any] | None = None,
    metrics: Metrics | None = None,
    output: str | Path | None = None,
    cache: str | Path | None = None,
    **settings: Any,
) -> Finetuned:
    """Train `base`: a name, a folder, NAME@ALIAS, or a loaded (model, tokenizer), left unchanged.

    `rows`, `valid` and `test` are dicts, a pandas or Polars frame, or a Hugging Face dataset. The
    model is scored on `test`, else on `valid`; `metrics` adds scores of your own. Nothing is kept
    unless `output` names a folder for the export, or `cache` one for checkpoints and results, with
    which a repeated call goes on where it stopped. `settings` are a recipe's other keys, such as
    `train={"epochs": 2}` or `model={"lora": True}`; a `teacher` may be a loaded pair too.
    """
    if output and Path(output).exists() and any(Path(output).iterdir()):
        raise InputError(f"output: {output} is not empty. Name a new folder.")
    workspace = tempfile.TemporaryDirectory(prefix="corpusmill-")
    folder = Path(workspace.name)
    splits = {"train": rows, "valid": valid, "test": test}
    files = {n: _write_rows(v, folder / f"{n}.jsonl") for n, v in splits.items() if v is not None}
    if "valid" in files:
        files.setdefault("test", files["valid"])
    model = {**settings.pop("model", {}), "base": _named(base, folder / "base")}
    if not isinstance(base, str | Path) and OBJECTIVES.find(task).reads_conventions:
        _keep_conventions(next(iter(base)).config, folder / "base")
    if teacher := model.get("teacher"):
        teacher = teacher if isinstance(teacher, Mapping) else {"base": teacher}
        model["teacher"] = {**teacher, "base": _named(teacher["base"], folder / "teacher")}
    recipe = parse_recipe(
        {
            "name": "finetune",
            "task": task,
            "data": {"rows": {**files, "columns": columns}},
            "model": model,
            # The caller has made the splits, so every row that was given is used.
            "holdout": False,
            **settings,
            "checks": {"remove_overlap": False, **settings.get("checks", {})},
        }
    )
    store = Path(cache).absolute() if cache else folder / "store"
    job = resolve_job(recipe).model_copy(update={"store_folder": store})
    done = run_until(job, "export", check=True)
    export, scores = done["finetune"].fetch(MODEL), done["evaluate"]
    exports = export_records(job, done)
    if output:
        shutil.copytree(export, output, dirs_exist_ok=True)
        for record in exports:
            if record["shipped"]:
                record["path"] = shutil.copytree(
                    record["path"], str(Path(output, record["format"]))
                )
    measured = dict(scores.read_json(METRICS)["metrics"])
    results = scored(read_results(scores.folder), overlap_allowed=not recipe.checks.remove_overlap)
    if metrics and results:
        measured |= metrics([r.prediction for r in results], [r.reference for r in results])
    with own_code.consent_of(recipe.model):
        return Finetuned(export, measured, exports, workspace)


def _named(model: Any, folder: Path) -> str:
    """A name for `model.base`. A loaded (model, tokenizer) pair is first saved into `folder`."""
    if isinstance(model, str | Path):
        return str(model)
    if not (isinstance(model, Sequence | Finetuned) and len(pair := tuple(model)) == 2):
        raise InputError("Give a model as a name, a folder, or a pair of (model, tokenizer).")
    from corpusmill.models.sentence_encoder import SentenceEncoder

    weights, tokenizer = pair
    if isinstance(weights, SentenceEncoder):
        weights = weights.model
    tokenizer.save_pretrained(folder)
    if settings := getattr(weights, "generation_config", None):
        # Saved separately, because `save_pretrained` refuses inconsistent generation settings.
        weights = copy.copy(weights)
        weights.generation_config = type(settings)()
    weights.save_pretrained(folder)
    if settings:
        settings.to_json_file(folder / "generation_config.json")
    # A model that was loaded from an export keeps that export's transforms and record of rows.
    if (origin := getattr(weights, "name_or_path", "")) and is_export(Path(origin)):
        shutil.copytree(Path(origin, EXPORT_SUBFOLDER), folder / EXPORT_SUBFOLDER)
    return str(folder)


def _keep_conventions(config: hf.Config, folder: Path) -> None:
    """A loaded model does not hold its pooling and prompts, so they come from its origin."""
    origin = config.name_or_path
    if not origin:
        return
    name = str(Path(origin).absolute()) if Path(origin).is_dir() else origin
    pinned = pin_model(name, Store.from_environment())
    if conventions := pinned.conventions():
        conventions.write(folder, width=config.get_text_config().hidden_size, base=pinned.folder())


def _write_rows(rows: Any, path: Path) -> str:
    """Write JSON Lines, so that the line number in an error is the row's position, from 1."""
    if hasattr(rows, "iter_rows"):
        rows = rows.iter_rows(named=True)
    elif hasattr(rows, "iloc"):
        rows = rows.astype(object).where(rows.notna(), None).to_dict("records")
    with path.open("w", encoding="utf-8") as file:
        for row in rows:
            if not isinstance(row, Mapping):
                raise InputError(
                    f"The {path.stem} rows must be dicts by column, a data frame or one split of a "
                    f"dataset, but they hold {row!r:.60}."
                )
            file.write(json.dumps(dict(row), default=_plain) + "\n")
    return str(path)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
