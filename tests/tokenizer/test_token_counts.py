"""Counts that skip short texts are those of tokenizing every text."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from transformers import AutoConfig, AutoTokenizer

from corpusmill.tokenizer.limits import position_limit
from corpusmill.tokenizer.token_counts import TokenCounter


@pytest.fixture(scope="module", params=["t5", "bert", "gpt2"])
def tokenizer(request, base_folder):
    return AutoTokenizer.from_pretrained(base_folder(request.param))


@settings(max_examples=25)
@given(texts=st.lists(st.text(max_size=20), min_size=1, max_size=8), limit=st.integers(4, 30))
@example(texts=["ﷺﷺ㌖㌖", "한국어", "!?" * 9, "½⑽" * 4], limit=12)
def test_long_rows_and_the_longest_within_the_limit_are_exact(tokenizer, texts, limit):
    counter, column = TokenCounter(tokenizer), pa.array(texts)
    exact = np.array([len(ids) for ids in tokenizer(texts)["input_ids"]])
    assert counter.too_long([column], limit).tolist() == (exact > limit).tolist()
    counts = counter.measure([column], limit, 0)
    assert (counts > limit).tolist() == (exact > limit).tolist()
    assert counts[counts <= limit].max(initial=0) == exact[exact <= limit].max(initial=0)
    pairs = np.array([len(ids) for ids in tokenizer(texts, texts)["input_ids"]])
    assert counter.too_long([column, column], limit).tolist() == (pairs > limit).tolist()


@pytest.mark.parametrize(
    ("family", "encoder", "decoder"),
    [
        ("t5", None, None),
        ("xlnet", None, None),
        ("roberta", 510, 510),
        ("gpt2", 1024, 1024),
        ("mpt", 2048, 2048),
        ("led", 16384, 1024),
    ],
)
def test_each_family_names_its_positions_in_its_own_way(family, encoder, decoder):
    config = AutoConfig.for_model(family)
    assert (position_limit(config), position_limit(config, "decoder")) == (encoder, decoder)
