"""A setting that changes a step's output changes its key: no cache is ever stale."""

import pytest
import reference
import sentencepiece
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from toy_search import search_recipe
from trained_models import translator_recipe
from workshop import job_of, labelled_rows, save_tiny_bert, translated_rows, write_csv, write_recipe

from corpusmill import InputError
from corpusmill.steps.corpus_pass import pass_steps
from corpusmill.steps.evaluate import EvaluateStep
from corpusmill.steps.finetune import FinetuneStep
from corpusmill.steps.order import run_until

# A value for each key that the data steps read, other than that of the recipe in `corpora`.
DATA_CHANGES = [
    "task=causal-lm",
    "data.a.train=b.csv",
    "data.a.valid=b.csv",
    "data.a.test=b.csv",
    "data.a.columns={source: target, target: source}",
    "data.a.empty=keep",
    "data.a.encoding=cp1252",
    "data.a.quoting=none",
    "data.a.transforms=[dedupe]",
    "data.b.header=true",
    "data.b.delimiter=;",
    "data.b.format=text",
    "data.b.transforms=[{prefix: {src_prefix: <b>}}]",
    "holdout.valid=0.2",
    "holdout.test=0.2",
    "holdout.max_rows=5",
    "holdout.group_by=topic",
    "holdout.by_time=day",
    "data.a.columns={id: topic}",
    "checks.remove_overlap=false",
    "checks.remove_overlap=near",
    "transforms=[dedupe]",
    "transforms=[{dedupe: {near: 0.9}}]",
    "transforms=[{dedupe: {near: 0.5}}]",
    "transforms=[lowercase, dedupe]",
    "transforms=[dedupe, lowercase]",
    "transforms=[{filtertoolong: {src_seq_length: 3}}]",
    "transforms=[{filtertoolong: {tgt_seq_length: 3}}]",
    "transforms=[{prefix: {tgt_prefix: <x>}}]",
    "transforms=[{prefix: {tgt_prefix: <y>}}]",
    "transforms=[docify, tokenmask]",
    "transforms=[{similarity: {model: encoder, min: 0.8}}]",
    "transforms=[{similarity: {model: encoder, min: 0.85}}]",
    "vocab.min_freq=150",
    "vocab.max_freq=150",
    "vocab.top_k=4",
    "vocab.specials=[<s>]",
    "vocab.special_first=false",
    "vocab.columns=[target]",
    "vocab.shared=true",
    "vocab.file=words.txt",
    "tokenizer.mode=replace",
    "tokenizer.type=bpe",
    "tokenizer.type=word",
    "tokenizer.size=40",
    "tokenizer.model=pieces.model",
    "tokenizer.byte_fallback=true",
    "tokenizer.character_coverage=0.98",
    "tokenizer.normalization=nfkc_cf",
    "tokenizer.split_digits=true",
    "tokenizer.temperature=5",
]
MODEL_CHANGES = [
    "seed=1",
    "data.pairs.weight=2",
    "data.pairs.languages={source: en_XX, target: de_DE}",
    "transforms=[tokendrop]",
    "transforms=[{tokendrop: {tokendrop_temperature: 0.5}}]",
    "model.lora=true",
    "model.lora.rank=4",
    "model.lora.alpha=4",
    "model.lora.dropout=0.2",
    "model.lora.modules=[q]",
    "model.max_length=8",
    "train.steps=5",
    "train={epochs: 1}",
    "train={epochs: 2}",
    "train.learning_rate=0.1",
    "train.batch_size=3",
    "train.warmup=0.5",
    "train.weight_decay=0.5",
    "train.label_smoothing=0.1",
    "train.early_stopping=1",
    "train.fsdp=true",
    "train.precision=bf16",
    "train.precision=fp32",
    "train.arguments={adam_beta1: 0.5}",
    "evaluate.beams=2",
    "evaluate.max_new_tokens=2",
]
# These decide what happens to a result, or only the speed and the memory that it takes.
NO_EFFECT = [
    "name=other",
    "checks.max_unknown=0.9",
    "checks.max_dropped=0.9",
    "checks.max_shrink=0.9",
    "checks.alignment=false",
    "train.checkpoint_seconds=0",
    "train.warm_start=champion",  # No version has the alias.
    "evaluate.metric=bleu",
    "promote.min=1",
    "export={formats: [ctranslate2], int8: true, max_loss: 0.5}",
    "schedule=6h",
]
ONLY_ROUNDING = ["train.gradient_checkpointing=true", "train.compile=true"]


def write_dated(path, rows):
    dated = [(*row, f"2026-01-{1 + number % 28:02}") for number, row in enumerate(rows)]
    write_csv(path, dated, ("source", "target", "topic", "day"))


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    """A recipe whose data every one of the settings makes a difference to."""
    folder = tmp_path_factory.mktemp("keys")
    rows = [(*pair, number % 150) for number, pair in enumerate(translated_rows(300))]
    rows += [*rows[:9], *((source.title(), target, 0) for source, target, _ in rows[:9])]
    rows += [("dog 2024", "", 1), ('"old" 2024', "alt 2024", 2)]
    write_dated(folder / "a.csv", rows)
    others = [(*row, number) for number, row in enumerate([*labelled_rows(60), rows[0][:2]])]
    write_dated(folder / "b.csv", others)
    save_tiny_bert(folder / "encoder")
    (folder / "words.txt").write_text("dog\nkatze\n")
    sentencepiece.SentencePieceTrainer.train(
        input=folder / "b.csv", model_prefix=folder / "pieces", vocab_size=50, minloglevel=2
    )
    data = {name: {"train": f"{name}.csv"} for name in "ab"}
    return write_recipe(folder, task="seq2seq", data=data, tokenizer={"size": 300})


def digests(recipe, changes, store):
    job = job_of(recipe, *changes).model_copy(update={"store_folder": store})
    return {name: artifact.digest() for name, artifact in run_until(job, "tokenizer").items()}


def assert_not_stale(recipe, changes, fresh_store):
    """The store beside the recipe has the results of all other settings that were tried."""
    used_store = recipe.with_name("store")
    digests(recipe, [], used_store)
    try:
        fresh = digests(recipe, changes, fresh_store)
    except InputError:
        with pytest.raises(InputError):
            digests(recipe, changes, used_store)
    else:
        assert digests(recipe, changes, used_store) == fresh


@pytest.mark.parametrize("change", DATA_CHANGES)
def test_a_used_store_gives_what_an_empty_one_gives(corpora, tmp_path, change):
    assert_not_stale(corpora, [change], tmp_path)


@settings(max_examples=25, suppress_health_check=list(HealthCheck))
@given(changes=st.lists(st.sampled_from(DATA_CHANGES), min_size=2, max_size=5, unique=True))
def test_and_so_it_does_for_any_mix_of_settings(corpora, tmp_path_factory, changes):
    try:
        job_of(corpora, *changes)
    except InputError:
        assume(False)
    assert_not_stale(corpora, changes, tmp_path_factory.mktemp("store"))


def test_each_generate_setting_gives_a_key_of_its_own(tmp_path, tiny_t5):
    recipe = translator_recipe(tmp_path, tiny_t5)

    def key(change):
        generate = f"data.pairs.generate={{model: {tiny_t5}, role: target}}"
        job = job_of(recipe, generate, f"data.pairs.{change}")
        return pass_steps(job)[0].key(run_until(job, "ingest")).digest

    changes = ["generate.role=target", "generate.role=source", "generate.prefix=x"]
    changes += ["generate.beams=2", "transforms=[redact]", "languages={source: en, target: de}"]
    assert len(set(map(key, changes))) == len(changes)
    # The transform step applies these.
    assert key("generate.min_score=0.5") == key("transforms=[dedupe]") == key(changes[0])


def test_each_mining_setting_gives_a_key_of_its_own(tmp_path, tiny_bert):
    recipe = search_recipe(tmp_path, tiny_bert, train={"hard_negatives": 2})

    def key(change):
        job = job_of(recipe, change)
        return pass_steps(job)[0].key(run_until(job, "ingest")).digest

    changes = ["name=trial", "train.hard_negatives=3", "task=reranking", "transforms=[redact]"]
    changes += ["model.max_length=8", "model.prompts={query: x}", "holdout.test=0.3"]
    assert len(set(map(key, changes))) == len(changes)
    assert key("seed=1") == key("train.steps=1") == key("transforms=[dedupe]") == key(changes[0])


def training_key(recipe, *changes):
    job = job_of(recipe, *changes)
    return FinetuneStep(job).key(run_until(job, "tokenizer")).digest


def test_each_training_setting_gives_a_key_of_its_own(tmp_path, tiny_t5):
    recipe = translator_recipe(tmp_path, tiny_t5)
    keys = {change: training_key(recipe, change) for change in ("name=trial", *MODEL_CHANGES)}
    assert len(set(keys.values())) == len(keys), keys
    assert training_key(recipe, *NO_EFFECT, *ONLY_ROUNDING) == keys["name=trial"]


def test_the_settings_outside_all_keys_change_no_byte(tmp_path, tiny_t5):
    recipe = translator_recipe(tmp_path, tiny_t5, train={"steps": 4})
    results = []
    for changes in ([], NO_EFFECT):
        store = tmp_path / f"store {len(changes)}"
        job = job_of(recipe, *changes).model_copy(update={"store_folder": store})
        done = run_until(job, "evaluate")
        scores = EvaluateStep(job).key(done).digest, done["evaluate"].digest()
        results.append((done["finetune"].digest("model"), scores))
    assert results[0] == results[1]


def test_no_setting_of_these_steps_is_left_untried():
    tried = " ".join([*DATA_CHANGES, *MODEL_CHANGES, *NO_EFFECT, *ONLY_ROUNDING])
    sections = dict(reference.recipe_sections())
    untried = [
        f"{path}.{key}"
        for path in ("holdout", "checks", "vocab", "tokenizer", "model.lora", "train", "evaluate")
        for key in sections[path]["properties"]
        if f"{path}.{key}=" not in tried and f"{path}={{{key}:" not in tried
    ]
    # A translator takes none of the first six, and a metric is computed from stored predictions.
    assert set(untried) == {
        *("train.merge", "train.class_weights", "evaluate.answer_pattern", "evaluate.abstain"),
        *("train.hard_negatives", "train.beta", "evaluate.metrics"),
    }
