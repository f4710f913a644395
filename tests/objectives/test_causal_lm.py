import math

import numpy as np
import pytest
import torch
import transformers
from objectives.toys import (
    CHAT_MODEL,
    DOGS_AND_CATS,
    falls,
    from_hub,
    instructions,
    paired_texts,
    recipe_for,
    save_tiny_gpt2,
    table,
    trained,
)
from workshop import job_of

from corpusmill import InputError
from corpusmill.models.runtimes.torch_runtime import TorchRuntime
from corpusmill.models.types import ModelBundle
from corpusmill.objectives.causal_lm import CausalLM
from corpusmill.objectives.common.base import IGNORED
from corpusmill.objectives.common.scoring import Case
from corpusmill.steps.order import run_until

pytestmark = pytest.mark.usefixtures("in_process")

TASK = "causal-lm"
TURNS = [("system", "here"), ("user", "dog"), ("assistant", "animal")]
TURNS += [("user", "animal"), ("assistant", "a cat")]
CHAT = {"messages": [{"role": role, "content": text} for role, text in TURNS]}


def objective(merge="concat", **answering):
    return CausalLM({"merge": merge, "block": 1024, "answering": answering})


@pytest.fixture
def tokenizer(tiny_gpt2):
    return transformers.AutoTokenizer.from_pretrained(tiny_gpt2, pad_token="<|endoftext|>")


@pytest.fixture
def model(tiny_gpt2):
    return transformers.AutoModelForCausalLM.from_pretrained(tiny_gpt2).requires_grad_(False)


def learnt(tokenizer, row, max_length=200):
    examples = objective().encode(table(row), tokenizer, None, max_length)
    return [tokenizer.decode(each["labels"][each["labels"] != IGNORED]) for each in examples]


def test_the_end_token_is_learnt_even_where_it_also_pads(tokenizer, model):
    task, rows = objective("none"), table({"text": "the big dog"}, {"text": "a"})
    examples = task.encode(rows, tokenizer, None, 16)
    batch = task.collate(examples, tokenizer)
    assert tokenizer.decode(batch["targets"]) == "the big dog<|endoftext|>a<|endoftext|>"
    labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, IGNORED)
    theirs = model(batch["input_ids"], attention_mask=batch["attention_mask"], labels=labels).loss
    torch.testing.assert_close(task.loss(model, batch, 0) / len(batch["targets"]), theirs)


def test_only_responses_and_their_end_tokens_are_learnt(tokenizer):
    assert learnt(tokenizer, CHAT) == ["animal<|endoftext|>a cat<|endoftext|>"]
    assert learnt(tokenizer, {"source": "dog", "target": "dog"}) == ["dog<|endoftext|>"]
    assert learnt(tokenizer, {"messages": CHAT["messages"][:2]}) == []


def test_a_chat_models_own_template_is_used():
    tokenizer = transformers.AutoTokenizer.from_pretrained(from_hub(CHAT_MODEL))
    assert learnt(tokenizer, CHAT) == ["animal<|im_end|>a cat<|im_end|>"]
    [example] = objective().encode(table(CHAT), tokenizer, None, 200)
    theirs = tokenizer.apply_chat_template(CHAT["messages"])["input_ids"]
    assert example["input_ids"].tolist() == theirs[:-2]  # Less the end token and a line break.


def test_a_template_that_rewrites_earlier_turns_gives_an_example_a_turn(tokenizer):
    tokenizer.chat_template = (
        "{% for m in messages %}{{ m.role }}:{{ 'old ' if loop.last and m.role == 'assistant' }}"
        "{{ m.content }};{% endfor %}{{ 'assistant:' if add_generation_prompt }}"
    )
    assert learnt(tokenizer, CHAT) == ["old animal;<|endoftext|>", "old a cat;<|endoftext|>"]


def test_conversations_that_cannot_be_learnt_are_refused(tokenizer):
    with pytest.raises(InputError, match="turns by 'gpt' and none by 'assistant'"):
        learnt(
            tokenizer, {"messages": [{"role": role, "content": "a"} for role in ("user", "gpt")]}
        )
    tokenizer.chat_template = "{{ raise_exception('No system role.') }}"
    with pytest.raises(InputError, match="starts with 'here': No system role"):
        learnt(tokenizer, CHAT)
    with pytest.raises(InputError, match="reads a text in both directions"):
        objective().model_specs("bert")


def test_every_token_of_a_long_text_is_scored(tokenizer, model):
    short, long = "the big dog", " ".join(["the big dog"] * 50)
    task, rows = objective(), table({"text": short}, {"text": long})
    answers = task.evaluate(ModelBundle(TorchRuntime(model), tokenizer, None, 48), rows)
    assert [answer["tokens"] for answer in answers] == [4, len(tokenizer.tokenize(long)) + 1]
    ids = tokenizer(f"<|endoftext|>{short}<|endoftext|>", return_tensors="pt")["input_ids"]
    loss, cases = float(model(ids, labels=ids).loss), [Case("", short, answers[0])]
    scores = [task.scorer(metric, cases)(np.array([0])) for metric in task.reported_metrics()]
    assert scores == pytest.approx(
        [4 * loss / math.log(2) / len(short), loss, math.exp(loss)], 1e-4
    )


@pytest.mark.parametrize("beams", [1, 3])
def test_a_batch_changes_no_continuation(tokenizer, model, beams):
    task = objective(max_new_tokens=20, beams=beams)
    rows = [{"text": " ".join(["big dog"] * count)} for count in (1, 4, 9, 17, 40)]
    together = task.predict(ModelBundle(TorchRuntime(model), tokenizer, None, 48), table(*rows))
    assert together == [
        task.predict(ModelBundle(TorchRuntime(model), tokenizer, None, 48), table(row))[0]
        for row in rows
    ]
    assert all(answer["prediction"] for answer in together)
    assert together[-1]["truncated"]


def test_responses_are_generated_only_for_a_pattern_to_match(tokenizer, model):
    rows = table({"source": "dog", "target": "= 7"}, {"source": "cat", "target": "seven"})
    for pattern, generated in {None: [False, False], r"= (\d+)": [True, True]}.items():
        task = objective(answer_pattern=pattern, max_new_tokens=3)
        answers = task.evaluate(ModelBundle(TorchRuntime(model), tokenizer, None, 48), rows)
        assert [bool(answer["prediction"]) for answer in answers] == generated


def test_exact_match_compares_the_last_match():
    task, measures = objective(answer_pattern=r"= (\d+)"), {"loss": 1, "unknown_bytes": 0}
    pairs = [("= 1 so = 7", "= 7."), ("= 7 so = 1", "= 7"), ("no idea", "= 7"), ("", "chat")]
    cases = [Case(predicted, [gold], measures) for predicted, gold in pairs]
    assert task.reported_metrics()[0] == "exact_match"
    assert task.scorer("exact_match", cases)(np.arange(4)) == 1 / 3
    assert [error_scores > 1 for error_scores in task.error_scores(cases)] == [
        False,
        True,
        True,
        False,
    ]
    with pytest.raises(InputError, match="finds no answer in any test row"):
        task.scorer("exact_match", cases[3:])


@pytest.mark.parametrize("merge", ["concat", "pack", "none"])
def test_a_tiny_gpt2_learns_dogs_and_cats(tmp_path, merge):
    base = save_tiny_gpt2(tmp_path / "base", positions=16)
    recipe = recipe_for(tmp_path, TASK, DOGS_AND_CATS, base, 20, holdout=False)
    assert falls(trained(recipe, f"train.merge={merge}").losses)


def test_four_bits_with_lora_learn_dogs_and_cats(tmp_path):
    pytest.importorskip("bitsandbytes")
    base = save_tiny_gpt2(tmp_path / "base", positions=16)
    recipe = recipe_for(tmp_path, TASK, DOGS_AND_CATS, base, 30, 0.01, holdout=False)
    assert falls(trained(recipe, "model.lora=true", "model.quantize=true").losses)


def test_plain_text_is_continued(tmp_path, tiny_gpt2):
    run = trained(recipe_for(tmp_path, TASK, paired_texts(), tiny_gpt2, 80), "train.merge=none")
    assert run.metrics["perplexity"] < 5
    assert run.answer("cat a plum here dog") == " the"


def test_instructions_are_learnt_under_lora_and_plain_transformers_agrees(tmp_path, tiny_gpt2):
    recipe = recipe_for(tmp_path, TASK, instructions(noun_first=True), tiny_gpt2, 200, 0.005)
    run = trained(recipe, "model.lora=true", r"evaluate.answer_pattern=a (\w+)")
    assert falls(run.losses) and run.metrics["exact_match"] > 0.8  # A guess gets a third.
    tokenizer = transformers.AutoTokenizer.from_pretrained(run.export)
    model = transformers.AutoModelForCausalLM.from_pretrained(run.export)
    for result in run.results[:10]:
        messages = [{"role": "user", "content": result.input["source"]}]
        prompt = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt"
        )
        new = model.generate(**prompt)[0, prompt["input_ids"].shape[1] :]
        predicted = tokenizer.decode(new, skip_special_tokens=True)
        assert predicted == result.prediction == run.answer(messages)


def test_a_small_corpus_gets_three_epochs_at_a_raised_rate(tmp_path):
    # A narrower model's rate is at the limit already.
    base = save_tiny_gpt2(tmp_path / "wide")
    config = transformers.GPT2Config.from_pretrained(base, n_embd=384, n_layer=1)
    transformers.GPT2LMHeadModel(config).save_pretrained(base)
    recipe = recipe_for(tmp_path, TASK, instructions(60), base, 0, train={})
    run = run_until(job_of(recipe), "finetune")["finetune"].read_json("training.json")
    assert run["epochs"] == 3
    assert run["learning_rate"] == pytest.approx(4 * 5e-5 * (768 / 384) ** 1.5)
