"""Whether the champion's tokenizer, which must stay with its weights, suits the new rows."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

from corpusmill.data.prepared import Shard
from corpusmill.data.shards import read_shard, roles_only
from corpusmill.models import hf, own_code
from corpusmill.models.layout import MODEL
from corpusmill.models.pretrained import load_tokenizer
from corpusmill.preprocessing.relabelling import LABEL_ROLES
from corpusmill.recipe.job import Job
from corpusmill.steps.tokenizer import MODEL_TOKENIZER
from corpusmill.store import Artifact
from corpusmill.tokenizer.limits import Lengths

_TEXTS_PER_SHARD = 2000
# These are relative to the tokenizer that a cold start would get.
_MAX_EXTRA_UNKNOWN_FRACTION = 0.001
_MAX_TOKEN_RATIO = 1.5


def tokenizer_obstacle(
    job: Job, fitted: Artifact, are_new: Mapping[Shard, np.ndarray]
) -> str | None:
    """What is wrong with the champion, as the rest of a sentence. `fitted` is this run's."""
    if job.recipe.tokenizer.mode == "keep":
        return None
    assert job.champion and job.recipe.model
    folder = fitted.fetch(MODEL_TOKENIZER)
    stated = job.champion.export().read_json(f"{MODEL}/tokenizer_config.json")
    if Lengths.load(folder).max_length > (limit := stated["model_max_length"]):
        return f"takes at most {limit} tokens, and the rows have grown longer"
    texts: list[str] = []
    for shard, mask in are_new.items():
        if mask.any():
            rows = roles_only(read_shard(shard.path)).filter(mask)
            rows = rows.select([name for name in rows.column_names if name not in LABEL_ROLES])
            texts += islice(_strings(rows.to_pylist()), _TEXTS_PER_SHARD)
    if not texts:
        return None
    with own_code.consent_of(job.recipe.model):
        tokens, unknown = _count(load_tokenizer(job.champion.folder()), texts)
        fresh_tokens, fresh_unknown = _count(load_tokenizer(folder), texts)
    if unknown - fresh_unknown > _MAX_EXTRA_UNKNOWN_FRACTION * tokens:
        return f"has a tokenizer that does not know {unknown / tokens:.1%} of the new rows' tokens"
    if tokens > _MAX_TOKEN_RATIO * fresh_tokens:
        return f"has a tokenizer that makes the new rows {tokens / fresh_tokens:.1f} times as long"
    return None


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _strings(inner)


def _count(tokenizer: hf.Tokenizer, texts: list[str]) -> tuple[int, int]:
    """The number of tokens, and of unknown ones."""
    encoded = tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
    return sum(map(len, encoded)), sum(ids.count(tokenizer.unk_token_id) for ids in encoded)
