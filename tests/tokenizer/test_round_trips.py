"""With default settings, the model's tokenizer gives back the targets that it encodes."""

import json
import logging
import random
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoConfig, AutoTokenizer, MBart50Tokenizer
from workshop import job_of, write_recipe

from corpusmill.config.languages import Languages
from corpusmill.steps.order import run_until
from corpusmill.steps.tokenizer import TokenizerStep
from corpusmill.tokenizer.encoding import decode, encode_sources, encode_targets
from corpusmill.utils.errors import InputError

WORDS = [
    "the",
    "dog",
    "x=1",
    "你好",
    "，",
    "！",
    "（１）",
    "…",
    "ﬁ",
    "m²",
    "ทำ",
    "é",
    "e\u0301",
    "▅",
]
GAPS = [
    " ",
    " ",
    "",
    "  ",
    "    ",
    "\n",
    "\n\n",
    "\r\n",
    "\t",
    "\n  ",
    "\u00a0",
    "\u3000",
    "\u200b",
]
LANGUAGES = {"source": "en_XX", "target": "zh_CN"}
inner_texts = st.builds(
    lambda first, rest: first + "".join(gap + word for gap, word in rest),
    st.sampled_from(WORDS),
    st.lists(st.tuples(st.sampled_from(GAPS), st.sampled_from(WORDS))),
)


def messy_texts():
    draw = random.Random(0)
    return [
        "".join(draw.choice(WORDS) + draw.choice(GAPS) for _ in range(5)) + "dog"
        for _ in range(100)
    ]


def tokenizer_step(folder, targets, sources=None, task="seq2seq", **sections):
    rows = zip(sources or (f"row {n}" for n in range(len(targets))), targets, strict=True)
    (folder / "rows.jsonl").write_text(
        "".join(json.dumps({"source": s, "target": t}) + "\n" for s, t in rows)
    )
    data = {"rows": {"train": "rows.jsonl", "languages": LANGUAGES}}
    job = job_of(write_recipe(folder, task=task, data=data, holdout=False, **sections))
    output = run_until(job, "tokenizer")["tokenizer"]
    return TokenizerStep(job), output


def reloaded(output, folder, name="tokenizer"):
    """Saved once more, as an export does."""
    AutoTokenizer.from_pretrained(output.folder / name).save_pretrained(folder / "again")
    return AutoTokenizer.from_pretrained(folder / "again")


def assert_round_trips(tokenizer):
    @given(inner_texts)
    def round_trips(text):
        rows = encode_targets(tokenizer, [text], Languages(**LANGUAGES), 10_000)
        assert decode(tokenizer, rows) == [text]

    round_trips()


@pytest.fixture
def mbart_base(shared_data, tmp_path):
    """With a SentencePiece model that normalises by NFKC, as the published ones do."""
    toy = shared_data / "fixtures" / "test_sentencepiece.model"
    shutil.copy(toy, tmp_path / "sentencepiece.bpe.model")
    MBart50Tokenizer.from_pretrained(tmp_path).save_pretrained(tmp_path / "base")
    AutoConfig.for_model("mbart", vocab_size=1054).save_pretrained(tmp_path / "base")
    (tmp_path / "base" / "model.safetensors").touch()
    return tmp_path / "base"


@pytest.mark.parametrize("kind", ["unigram", "bpe"])
@pytest.mark.parametrize(
    ("task", "family"), [("seq2seq", "t5"), ("seq2seq", "mbart"), ("causal-lm", "gpt2")]
)
def test_a_new_model_can_write_its_targets(task, family, kind, tmp_path):
    sections = {"model": {"config": {"model_type": family}}, "task": task}
    step, output = tokenizer_step(
        tmp_path, messy_texts(), tokenizer={"mode": "replace", "type": kind}, **sections
    )
    assert_round_trips(reloaded(output, tmp_path))
    step.check(output)


@pytest.mark.parametrize("mode", ["extend", "replace"])
@pytest.mark.parametrize("family", ["t5", "mbart", "gpt2"])
def test_a_base_can_write_its_targets(family, mode, base_folder, request, tmp_path):
    base = request.getfixturevalue("mbart_base") if family == "mbart" else base_folder(family)
    task = "causal-lm" if family == "gpt2" else "seq2seq"
    step, output = tokenizer_step(
        tmp_path, messy_texts(), task=task, model=str(base), tokenizer={"mode": mode}
    )
    tokenizer = reloaded(output, tmp_path)
    assert_round_trips(tokenizer)
    step.check(output)
    if mode == "extend":
        plain, languages = ["This is a test."], Languages(**LANGUAGES)
        before = encode_sources(AutoTokenizer.from_pretrained(base), plain, languages, 99)
        assert encode_sources(tokenizer, plain, languages, 99) == before
    if family == "mbart":
        tokenizer.src_lang = "de_DE"
        assert tokenizer("dog")["input_ids"][0] == tokenizer.convert_tokens_to_ids("de_DE")


def test_the_trained_tokenizer_keeps_outer_spaces_and_those_beside_markers(tmp_path):
    transforms = [{"suffix": {"tgt_suffix": "<end>"}}]
    _, output = tokenizer_step(tmp_path, messy_texts(), transforms=transforms)
    tokenizer = reloaded(output, tmp_path, "trained")

    @given(st.lists(st.sampled_from([*WORDS, *GAPS, "<end>"])).map("".join))
    def round_trips(text):
        assert tokenizer.decode(tokenizer(text)["input_ids"]) == text

    round_trips()
    pieces = (output.folder / "trained" / "pieces.txt").read_text("utf-8").splitlines()
    assert len(pieces) == len(tokenizer)
    assert pieces[tokenizer.convert_tokens_to_ids("\n")] == r"\n"
    assert tokenizer("the\u2003dog") == tokenizer("the dog")


def test_extend_still_normalises_what_no_target_holds(base_folder, tmp_path):
    source, base = "the\tﬁrst  dog", base_folder("t5")
    _, output = tokenizer_step(
        tmp_path, ["one\ntwo"], [source], model=str(base), tokenizer={"mode": "extend"}
    )
    tokenizer, old = reloaded(output, tmp_path), AutoTokenizer.from_pretrained(base)
    assert tokenizer.get_vocab().keys() - old.get_vocab().keys() == {"\n"}
    assert tokenizer(source) == old(source)


def test_keep_stops_if_many_targets_cannot_be_written_and_warns_of_a_few(
    base_folder, tmp_path, caplog
):
    model = str(base_folder("t5"))
    step, output = tokenizer_step(tmp_path, ["one\ntwo", "one！"] * 20, model=model)
    with pytest.raises(InputError, match=r"40 of the 40 .* line breaks, \uff01\.\n.*mode: extend"):
        step.check(output)

    step, output = tokenizer_step(tmp_path, ["one  two", "one\u00a0!"] * 20, model=model)
    step.check(output)
    assert "loses: repeated spaces, U+00A0." in caplog.text

    step, output = tokenizer_step(tmp_path, ["one\ttwo", *["one two "] * 39], model=model)
    with caplog.at_level(logging.WARNING):
        step.check(output)
    assert (
        "1 of the 40 sampled targets of 'rows', because its tokenizer loses: tabs." in caplog.text
    )
