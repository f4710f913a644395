"""A CTranslate2 export answers as its torch export does."""

import json
import shutil
import subprocess
import sys
from functools import cache

import pytest
import torch
import transformers
from ctranslate2.specs.model_spec import ModelSpec
from formats.translators import BART, FAMILIES, T5, random_texts, save_translator
from trained_models import translator_recipe
from workshop import job_of, translated_rows

from corpusmill import InputError
from corpusmill.config.training import Model
from corpusmill.evaluation.formats import convert
from corpusmill.evaluation.formats.to_ctranslate2 import check_convertible
from corpusmill.inference.predictor import Predictor
from corpusmill.models import own_code
from corpusmill.models.layout import EXPORT_CONFIG
from corpusmill.objectives.masked_lm import MaskedLM
from corpusmill.objectives.seq2seq import Seq2Seq
from corpusmill.steps.order import run_until
from corpusmill.store import write_json
from corpusmill.utils import environment

TEXTS = random_texts(24)


def converted(export, folder, *, int8=False):
    convert(export, folder, "ctranslate2", int8=int8)
    return folder


def answers(folder, texts=TEXTS, **evaluate):
    """`evaluate` has settings of the recipe's section of that name."""
    predictor = Predictor(folder)
    predictor.objective = Seq2Seq({"answering": evaluate})
    return predictor.predict(texts)


def fraction_equal(ours, theirs):
    return sum(one == other for one, other in zip(ours, theirs, strict=True)) / len(ours)


def files_in(folder):
    return {f.relative_to(folder): f.read_bytes() for f in folder.rglob("*") if f.is_file()}


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    """A function from a family's name to its torch export and the converted one."""

    @cache
    def of_family(name):
        folder = tmp_path_factory.mktemp(name)
        export = save_translator(folder, name)
        return export, converted(export, folder / "ctranslate2")

    return of_family


@pytest.mark.parametrize("family", FAMILIES)
def test_greedy_answers_and_their_truncation_flags_equal_those_of_torch(exports, family):
    export, folder = exports(family)
    expected = answers(export)

    assert len({answer["prediction"] for answer in expected}) >= 6
    assert answers(folder) == expected


@pytest.mark.parametrize("family", ["t5", "bart", "marian", "mbart-25"])
def test_a_source_of_only_special_tokens_is_answered_as_in_torch(exports, family):
    export, folder = exports(family)
    texts = ["", " ", "<pad>", "a dog"]

    assert answers(folder, texts) == answers(export, texts)


def test_damaged_weights_are_named(exports, tmp_path):
    folder = shutil.copytree(exports("t5")[1], tmp_path / "copy")
    (folder / "model.bin").write_bytes((folder / "model.bin").read_bytes()[:2000])
    with pytest.raises(InputError, match=r"cannot load .*copy: .*Copy the export again"):
        answers(folder)


@pytest.mark.parametrize("family", ["t5", "mbart-50", "mbart-25", "pegasus"])
def test_beam_search_finds_what_torch_finds(exports, family):
    export, folder = exports(family)
    expected, found = answers(export, beams=3), answers(folder, beams=3)

    # The libraries end the search by different rules, which shows with random weights.
    assert fraction_equal(found, expected) >= 0.8
    assert fraction_equal(answers(folder), expected) <= 0.6


@pytest.mark.parametrize("family", ["t5", "bart"])
@pytest.mark.parametrize("limit", [1, 2, 3, 99])
def test_the_limit_on_new_tokens_counts_forced_tokens_alike(exports, family, limit):
    """BART forces the first and the last token, and has fewer than 99 positions."""
    export, folder = exports(family)
    texts = TEXTS[:8]

    assert answers(folder, texts, max_new_tokens=limit) == answers(
        export, texts, max_new_tokens=limit
    )


def test_penalties_in_an_export_have_the_same_effect_as_in_torch(tmp_path):
    """Neither runtime applies them. This fails if torch alone begins to."""
    export = save_translator(tmp_path, "bart")
    file = export / "generation_config.json"
    penalties = {"no_repeat_ngram_size": 2, "repetition_penalty": 2.0, "min_length": 8}
    write_json(file, json.loads(file.read_text()) | penalties | {"suppress_tokens": [6, 7, 8]})

    assert answers(converted(export, tmp_path / "converted")) == answers(export)


def test_an_input_of_more_than_1024_tokens_is_read_whole(tmp_path):
    export = save_translator(tmp_path, "flan-t5")
    config = json.loads((export / EXPORT_CONFIG).read_text())
    write_json(export / EXPORT_CONFIG, config | {"max_length": 1400})
    texts = ["a" * 1030 + ending for ending in (" ".join(TEXTS)[:300], "z" * 300)]
    expected = answers(export, texts)

    assert expected[0] != expected[1]
    assert answers(converted(export, tmp_path / "converted"), texts) == expected


def test_an_export_in_bfloat16_runs_in_float32(tmp_path):
    export = save_translator(tmp_path, "mbart-50", torch.bfloat16)

    assert answers(converted(export, tmp_path / "converted")) == answers(export)


def test_converting_is_quiet_and_repeatable_and_leaves_the_export_alone(exports, tmp_path, capfd):
    export, in_float32 = exports("marian")
    before = files_in(export)
    capfd.readouterr()
    first, second = (converted(export, tmp_path / name, int8=True) for name in ("a", "b"))

    assert capfd.readouterr() == ("", "")
    assert files_in(first) == files_in(second)
    assert files_in(export) == before
    assert (first / "model.bin").stat().st_size < 0.6 * (in_float32 / "model.bin").stat().st_size


@pytest.mark.parametrize("beams", [1, 3])
def test_an_int8_answer_does_not_depend_on_its_batch(exports, tmp_path, beams):
    predictor = Predictor(converted(exports("flan-t5")[0], tmp_path / "int8", int8=True))
    predictor.objective = Seq2Seq({"answering": {"beams": beams}})

    assert [predictor.predict([text])[0] for text in TEXTS] == predictor.predict(TEXTS)


def test_a_trained_model_with_new_tokens_and_prefixes_translates_alike(tmp_path, tiny_t5):
    recipe = translator_recipe(tmp_path, tiny_t5, evaluate={"beams": 3})
    export = run_until(job_of(recipe, "train.steps=500"), "finetune")["finetune"].folder / "model"
    sources = [source for source, _ in translated_rows(40)]
    expected = Predictor(export).predict(sources)

    assert any("groß" in answer["prediction"] for answer in expected)
    assert Predictor(converted(export, tmp_path / "float32")).predict(sources) == expected
    in_int8 = Predictor(converted(export, tmp_path / "int8", int8=True)).predict(sources)
    assert fraction_equal(in_int8, expected) >= 0.9


def test_int8_weights_cannot_overflow_without_vnni(exports, tmp_path, monkeypatch):
    saved, save = [], ModelSpec.save
    monkeypatch.setattr(ModelSpec, "save", lambda spec, to: saved.append(spec) or save(spec, to))
    converted(exports("flan-t5")[0], tmp_path / "int8", int8=True)
    weights = [w for w in saved[0].variables().values() if getattr(w, "dtype", "") == "int8"]
    assert weights and all(2 * 255 * int(abs(w.numpy()).max()) < 2**15 for w in weights)


def test_every_family_answers_without_importing_torch_or_prefect(exports):
    script = """
import json, sys
from pathlib import Path
from corpusmill.inference.predictor import Predictor

answers = [Predictor(Path(folder)).predict(["a dog"]) for folder in sys.argv[1:]]
print(json.dumps([answers, sorted({"torch", "prefect", "mlflow"} & sys.modules.keys())]))
"""
    folders = [exports(family)[1] for family in FAMILIES]
    done = subprocess.run([sys.executable, "-c", script, *folders], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == [[answers(folder, ["a dog"]) for folder in folders], []]


@pytest.mark.parametrize(
    ("model_type", "settings", "message"),
    [
        ("longt5", {}, "A longt5 model cannot be converted.*t5, mt5, umt5, bart"),
        ("t5gemma", {}, "A t5gemma model cannot be converted"),
        ("bart", {"activation_function": "mish"}, "lacks this model's activation function, mish"),
        ("t5", {"feed_forward_proj": "gated-tanh"}, "activation function, tanh"),
        (
            "marian",
            {"share_encoder_decoder_embeddings": False, "decoder_vocab_size": 9},
            "separate source and target vocabularies",
        ),
    ],
)
def test_a_model_that_would_answer_differently_is_refused(model_type, settings, message):
    config = transformers.AutoConfig.for_model(model_type, **settings)
    with pytest.raises(InputError, match=message):
        check_convertible(Seq2Seq({}), config, int8=False)


def test_only_seq2seq_and_tasks_that_extend_it_are_accepted():
    class Spelling(Seq2Seq):
        metrics = ("exact_match", *Seq2Seq.metrics)

    check_convertible(Spelling({}), transformers.T5Config(**T5), int8=True)
    with pytest.raises(InputError, match="only for the task seq2seq"):
        check_convertible(MaskedLM({}), transformers.BartConfig(**BART), int8=True)


@pytest.mark.parametrize(
    ("file", "auto_map"),
    [
        ("config.json", {"AutoModelForSeq2SeqLM": "own.Model"}),
        ("tokenizer_config.json", {"AutoTokenizer": ["own.Tokenizer", None]}),
    ],
)
def test_own_code_is_refused_if_it_would_run(tmp_path, file, auto_map):
    write_json(tmp_path / "config.json", {"model_type": "t5"})
    write_json(tmp_path / file, {"model_type": "t5", "auto_map": auto_map})
    config = transformers.AutoConfig.from_pretrained(tmp_path)

    check_convertible(Seq2Seq({}), config, int8=False)
    consent = own_code.consent_of(Model(base=str(tmp_path), trust_remote_code=True))
    with consent, pytest.raises(InputError, match="Python code of its own"):
        check_convertible(Seq2Seq({}), config, int8=False)


@pytest.mark.parametrize(
    ("variable", "quota", "expected"),
    [
        ("12", ["200000 100000\n"], 12),
        ("", ["250000 100000\n"], 2),
        ("0", ["50000\n", "100000\n"], 1),
        ("", ["max 100000\n"], 6),
        ("", ["-1\n", "100000\n"], 6),
    ],
)
def test_threads_follow_omp_num_threads_or_else_the_cpu_limit(
    tmp_path, monkeypatch, variable, quota, expected
):
    files = [tmp_path / str(number) for number in range(len(quota))]
    for file, content in zip(files, quota, strict=True):
        file.write_text(content)
    monkeypatch.setattr(environment, "_CPU_QUOTAS", [files])
    monkeypatch.setattr(environment, "usable_cores", lambda: 6)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)

    assert environment.inference_threads() == expected
