"""What a run says of chats before it trains, and what its export renders."""

import datetime
import json
import shutil
from types import SimpleNamespace

import pytest
import transformers
from objectives.toys import save_tiny_gpt2
from transformers.utils import chat_template_utils
from workshop import job_of, write_recipe

from corpusmill import InputError
from corpusmill.steps.order import run_until
from corpusmill.steps.tokenizer import TokenizerStep

LONG = " ".join(["big dog"] * 30)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return save_tiny_gpt2(tmp_path_factory.mktemp("gpt2"))


def chat(*texts):
    roles = ("user", "assistant")
    return [{"role": roles[n % 2], "content": text} for n, text in enumerate(texts)]


def job_for(folder, base, *overrides, **splits):
    for split, chats in splits.items():
        lines = (json.dumps({"messages": messages}) + "\n" for messages in chats)
        (folder / f"{split}.jsonl").write_text("".join(lines))
    data = {"chats": {split: f"{split}.jsonl" for split in splits}}
    settings = {"holdout": False, "model": {"base": base}, "train": {"steps": 1}}
    recipe = write_recipe(folder, name="chat", task="causal-lm", data=data, **settings)
    return job_of(recipe, *overrides)


def check(job):
    TokenizerStep(job).check(run_until(job, "tokenizer")["tokenizer"])


def with_template(base, folder, template):
    shutil.copytree(base, folder)
    transformers.AutoTokenizer.from_pretrained(base, chat_template=template).save_pretrained(folder)
    return folder


def test_responses_that_do_not_fit_with_their_prompts_are_counted(tmp_path, base, caplog):
    train = [chat(f"cat {n}", "a") for n in range(7)] + [chat("saw", "a", LONG, "plum", "a", "a")]
    valid, test = [chat("old", LONG), chat("here", "a")], [chat("my", LONG)]
    check(job_for(tmp_path, base, train=train, valid=valid, test=test))
    assert "2 of the 10 training responses of 'chats' (20.0%) are dropped" in caplog.text
    assert 'with its prompt is longer than 48 tokens, such as "plum"' in caplog.text
    assert "1 of the 2 validation responses" in caplog.text
    assert "1 of the 1 test responses" in caplog.text
    with pytest.raises(InputError, match=r"raise `checks\.max_dropped` from 0\.1"):
        check(job_for(tmp_path, base, "checks.max_dropped=0.1", train=train))


def test_a_corpus_in_which_no_response_fits_stops_before_training(tmp_path, base):
    with pytest.raises(InputError, match="1 of the 1 training responses"):
        check(job_for(tmp_path, base, "checks.max_dropped=null", train=[chat(LONG, "a")]))


def test_a_conversation_that_the_template_refuses_stops_before_training(tmp_path, base):
    template = (
        "{{ raise_exception('Too many turns.') if messages | length > 2 }}"
        "{% for m in messages %}{{ m.content }}:{% endfor %}"
    )
    strict = with_template(base, tmp_path / "strict", template)
    with pytest.raises(InputError, match="starts with 'saw': Too many turns"):
        check(job_for(tmp_path, strict, train=[chat("cat", "a"), chat("saw", "a", "dog", "a")]))


def test_an_encoder_is_refused_before_its_tokenizer_measures_anything(tmp_path, tiny_bert):
    with pytest.raises(InputError, match="reads a text in both directions"):
        check(job_for(tmp_path, tiny_bert, train=[chat("cat", "a")]))


def test_plain_transformers_renders_the_date_of_training_on_any_day(tmp_path, base, monkeypatch):
    template = "{{ strftime_now('%d %b %Y') }}{% for m in messages %}:{{ m.content }}{% endfor %}"
    dated = with_template(base, tmp_path / "dated", template)
    job = job_for(tmp_path, dated, train=[chat("cat", "a")])
    export = run_until(job, "finetune")["finetune"].folder / "model"
    later = SimpleNamespace(now=lambda: datetime.datetime(2040, 1, 1))
    monkeypatch.setattr(chat_template_utils, "datetime", later)
    tokenizer = transformers.AutoTokenizer.from_pretrained(export)
    assert tokenizer.apply_chat_template(chat("cat"), tokenize=False) == "26 Jul 2024:cat"
