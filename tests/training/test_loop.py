"""The training loop against transformers' Trainer, and against a checkpoint that Trainer wrote."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from trained_models import summary, translator_recipe
from workshop import classifier_recipe, job_of, labelled_rows, write_recipe

from corpusmill.objectives.text_classification import TextClassification
from corpusmill.steps import finetune
from corpusmill.steps.finetune import FinetuneStep
from corpusmill.steps.order import run_until
from corpusmill.training.loop import TrainingLoop
from corpusmill.training.spec import PortableSpec, StoppedError
from corpusmill.training.weights import copy_weights, restore_weights

STEPS = 10
TRAIN = {"steps": STEPS, "learning_rate": 0.01, "batch_size": 4, "warmup": 0.2, "weight_decay": 0.5}


def export_of(recipe, *overrides):
    return run_until(job_of(recipe, *overrides), "finetune")["finetune"].folder / "model"


def logged(export, name):
    return {p["step"]: p["values"][name] for p in summary(export)["curve"] if name in p["values"]}


@pytest.fixture
def recipes(tmp_path, tiny_bert, tiny_t5):
    def causal():
        rows = (json.dumps({"text": text}) + "\n" for text, _ in labelled_rows(300))
        (tmp_path / "rows.jsonl").write_text("".join(rows))
        config = {"model_type": "gpt2", "n_embd": 16, "n_layer": 1, "n_head": 1, "n_positions": 32}
        return write_recipe(
            tmp_path,
            task="causal-lm",
            data={"rows": {"train": "rows.jsonl"}},
            model={"config": config},
            tokenizer={"mode": "replace", "type": "word"},
            train=TRAIN,
        )

    return {
        "classifier": lambda: classifier_recipe(
            tmp_path, tiny_bert, train=TRAIN | {"label_smoothing": 0}
        ),
        # Without new tokens, because Trainer does not scale their steps.
        "seq2seq": lambda: translator_recipe(
            tmp_path, tiny_t5, train=TRAIN, transforms=[], tokenizer={"mode": "keep"}
        ),
        "causal": causal,
    }


class LossOfStep(torch.nn.Module):
    """Lets Trainer compute our batches: its dataset holds only the steps' numbers."""

    def __init__(self, runner, seed):
        super().__init__()
        self.model, self.feeder, self.seed = runner.model, runner.feeder, seed

    def forward(self, step):
        batch, encoder = self.feeder.batches[int(step)], self.feeder.encoder
        tensors = encoder.objective.collate(batch.examples, encoder.tokenizer)
        torch.manual_seed(np.random.SeedSequence([self.seed, int(step)]).generate_state(1)[0])
        return {"loss": encoder.objective.loss(self.model, tensors, 0.0) / batch.mean_loss_terms}


def run_trainer(runner, seed, arguments, folder):
    """Trainer's log and final weights. The model gets its starting weights back."""
    start = copy_weights(runner.model)
    settings = transformers.TrainingArguments(
        folder,
        max_steps=STEPS,
        learning_rate=TRAIN["learning_rate"],
        warmup_steps=TRAIN["warmup"],
        weight_decay=TRAIN["weight_decay"],
        per_device_train_batch_size=1,
        train_sampling_strategy="sequential",
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        use_cpu=True,
        **arguments,
    )
    steps = [{"step": step} for step in range(STEPS)]
    trainer = transformers.Trainer(LossOfStep(runner, seed), settings, train_dataset=steps)
    trainer.train()
    final = copy_weights(runner.model)
    restore_weights(runner.model, start)
    return [entry for entry in trainer.state.log_history if "loss" in entry], final


@pytest.mark.skipif(torch.accelerator.is_available(), reason="compares exact results on a CPU")
@pytest.mark.parametrize(
    ("task", "arguments"),
    [
        ("classifier", {}),
        ("seq2seq", {}),
        ("causal", {}),
        (
            "causal",
            {"adam_beta1": 0.0, "adam_beta2": 0.9, "adam_epsilon": 1e-3, "optim": "adamw_torch"},
        ),
        (
            "causal",
            {
                "optim": "adafactor",
                "lr_scheduler_type": "polynomial",
                "lr_scheduler_kwargs": {"power": 2},
            },
        ),
        ("causal", {"optim": "sgd", "max_grad_norm": 0}),
        ("causal", {"optim": "sgd", "max_grad_norm": 0.1}),
    ],
    ids=str,
)
def test_the_loop_matches_trainer(recipes, tmp_path, monkeypatch, task, arguments):
    recipe, run, results = recipes[task](), TrainingLoop.run, {}

    def run_both(loop, stop):
        seed = job_of(recipe).recipe.seed
        results["log"], results["theirs"] = run_trainer(loop._runner, seed, arguments, tmp_path)
        finished = run(loop, stop)
        results["ours"] = copy_weights(loop.state.model)
        return finished

    monkeypatch.setattr(TrainingLoop, "run", run_both)
    export = export_of(recipe, f"train.arguments={json.dumps(arguments)}")
    for ours, theirs in (("train_loss", "loss"), ("learning_rate", "learning_rate")):
        expected = {entry["step"]: entry[theirs] for entry in results["log"]}
        assert logged(export, ours) == pytest.approx(expected, rel=1e-5)
    assert list(logged(export, "valid_loss")) == [2, 4, 6, 8, 10]
    torch.testing.assert_close(results["ours"], results["theirs"], rtol=0, atol=1e-6)


def test_neftune_adds_noise_in_training_only(recipes):
    recipe = recipes["causal"]()
    noisy = export_of(recipe, "train.arguments.neftune_noise_alpha=50", "train.learning_rate=1e-12")
    frozen = export_of(recipe, "train.learning_rate=1e-12")
    assert logged(noisy, "train_loss") != pytest.approx(logged(frozen, "train_loss"))
    assert logged(noisy, "valid_loss") == pytest.approx(logged(frozen, "valid_loss"))


def test_a_plateau_schedule_lowers_the_rate_after_validations(recipes):
    arguments = {"lr_scheduler_type": "reduce_lr_on_plateau"}
    arguments["lr_scheduler_kwargs"] = {"patience": 0, "threshold": 0.99, "factor": 0.5}
    export = export_of(recipes["causal"](), f"train.arguments={json.dumps(arguments)}")
    rates = list(logged(export, "learning_rate").values())
    assert rates[:8] == [0.01] * 4 + [0.005] * 2 + [0.0025] * 2


def test_bfloat16_autocast_keeps_the_weights_in_float32(recipes, monkeypatch):
    loss, dtypes = TextClassification.loss, set()

    def observed(self, model, batch, smoothing):
        if model.training:
            layer = model.bert.encoder.layer[0].attention.self.query
            dtypes.add((layer(layer.weight).dtype, layer.weight.dtype))
        return loss(self, model, batch, smoothing)

    monkeypatch.setattr(TextClassification, "loss", observed)
    assert (
        summary(export_of(recipes["classifier"](), "train.precision=bf16"))["precision"] == "bf16"
    )
    assert dtypes == {(torch.bfloat16, torch.float32)}


def test_a_spec_opens_from_its_artifacts_alone(recipes, monkeypatch, in_process):
    def train_as_a_remote_rank(spec, _):
        sent = spec.model_dump_json(include=set(PortableSpec.model_fields))
        assert str(spec.store.root) not in sent
        portable = PortableSpec.model_validate_json(sent)
        with portable.store.attempt("rank") as folder:
            artifacts = {k: portable.store.open(name) for k, name in portable.artifacts.items()}
            local = portable.localize(artifacts, folder)
            assert (local.train, local.checkpoints) == (spec.train, spec.checkpoints)
            in_process(local)
            shutil.copytree(folder, spec.output, dirs_exist_ok=True)

    monkeypatch.setattr(finetune, "train_in_child", train_as_a_remote_rank)
    assert summary(export_of(recipes["classifier"](), "transforms=[tokendrop]"))["steps"] == STEPS


def test_the_releases_checkpoint_keeps_its_optimizer_schedule_and_curve(tmp_path, in_process):
    archive = Path(__file__).parents[1] / "promises/samples/formats-1.tar.xz"
    shutil.unpack_archive(archive, tmp_path, filter="data")
    [stored] = tmp_path.glob("store/checkpoints/*/step-000000020")
    job = job_of(tmp_path / "project/recipe.yaml", "seed=1")
    folder = job.store.checkpoints(FinetuneStep(job).key(run_until(job, "tokenizer")))
    shutil.copytree(stored.parent, folder)
    in_process.stop_at = 24
    with pytest.raises(StoppedError):
        run_until(job, "finetune")
    written = folder / "step-000000024"
    assert {file.name for file in written.iterdir()} == {file.name for file in stored.iterdir()}

    old, new = (torch.load(each / "optimizer.pt")["state"] for each in (stored, written))
    assert old.keys() == new.keys()
    for number, state in new.items():
        assert state["step"] == 24
        # In four steps, this average can fall to no less than 0.999 ** 4 of its value.
        assert (state["exp_avg_sq"] >= 0.995 * old[number]["exp_avg_sq"]).all()

    old, new = (
        json.loads((each / "trainer_state.json").read_text())["log_history"]
        for each in (stored, written)
    )
    assert [(e["step"], e["loss"]) for e in new[:-1]] == [(e["step"], e["loss"]) for e in old]
    assert new[-1]["learning_rate"] == pytest.approx(0.005 * 23 / 60)
