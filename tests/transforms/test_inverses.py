"""A model that wrote its training target exactly would be scored on the user's own text."""

import io
from importlib.util import find_spec

import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st
from transforms.running import noised, pipe, table

LETTERS = "abelnoßé字.,-"
WORDS = st.text(LETTERS, min_size=1, max_size=8)
SENTENCES = st.lists(st.lists(WORDS, min_size=1, max_size=6).map(" ".join), min_size=1, max_size=5)
AFFIXES = st.lists(st.sampled_from(["<de>", "｟x｠", ">>fr<<", "an", "note:", "."]), max_size=2)
AFFIX = st.one_of(
    AFFIXES.map(lambda words: {"prefix": {"tgt_prefix": " ".join(words)}}),
    AFFIXES.map(lambda words: {"suffix": {"tgt_suffix": " ".join(words)}}),
)
SAMPLING = {"subword_nbest": -1, "subword_alpha": 0.3}


@pytest.fixture(scope="module")
def splitters(tmp_path_factory):
    folder = tmp_path_factory.mktemp("subwords")
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([f"alone a noble lane, one banal note: {LETTERS}"] * 20),
        model_writer=(model := io.BytesIO()),
        vocab_size=30,
        hard_vocab_limit=False,
        character_coverage=1.0,
        minloglevel=2,
    )
    (folder / "pieces.model").write_bytes(model.getvalue())
    (folder / "codes").write_text("#version: 0.2\na l\no n\non e</w>\nal one</w>\nb l\n")
    pieces, codes = ({"subword_model": str(folder / name)} for name in ("pieces.model", "codes"))
    joined = {"mode": "aggressive", "joiner_annotate": True}
    return {
        "none": [],
        "sentencepiece": [{"sentencepiece": pieces}],
        "sampled sentencepiece": [{"sentencepiece": pieces | SAMPLING}],
        "bpe": [{"bpe": codes}],
        "bpe with dropout": [{"bpe": codes | {"subword_alpha": 0.3}}],
        "onmt": [{"onmt_tokenize": {**codes, "subword_type": "bpe", "onmttok_kwargs": joined}}],
    }


@pytest.mark.parametrize(
    "kind", ["none", "sentencepiece", "sampled sentencepiece", "bpe", "bpe with dropout", "onmt"]
)
@given(texts=SENTENCES, before=st.lists(AFFIX, max_size=2), after=st.lists(AFFIX, max_size=1))
def test_undoing_a_training_target_gives_the_text(splitters, kind, texts, before, after):
    if kind == "onmt" and not find_spec("pyonmttok"):
        pytest.skip("the onmt extra is not installed")
    chain = pipe(*before, *splitters[kind], *after)
    targets = noised(chain, table(source=texts, target=texts)).rows["target"].to_pylist()
    assert chain.undo(targets) == texts


@pytest.mark.parametrize("kind", ["none", "sampled sentencepiece", "bpe with dropout"])
@given(texts=SENTENCES, noise=st.sampled_from(["tokendrop", "switchout", "uppercase", "tokenmask"]))
def test_predict_gives_a_model_the_inputs_that_it_was_validated_on(splitters, kind, texts, noise):
    chain = pipe("normalize", {"prefix": {"src_prefix": "<de>"}}, *splitters[kind], noise)
    validated = chain.prepare(table(source=texts, target=texts)).rows["source"]
    assert chain.infer(table(source=texts))["source"].to_pylist() == validated.to_pylist()
