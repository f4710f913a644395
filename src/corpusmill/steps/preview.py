"""Rows as a model would get them."""

import logging
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpusmill.config.sections import SPLITS
from corpusmill.corpora.reading import read
from corpusmill.corpora.sources import DataSource
from corpusmill.data.chat_rows import with_structures
from corpusmill.data.prepared import PreparedData
from corpusmill.data.roles import ID
from corpusmill.data.shards import read_shard, roles_only
from corpusmill.models import hf, own_code
from corpusmill.models.pretrained import load_tokenizer
from corpusmill.objectives.causal_lm import CausalLM
from corpusmill.recipe import Recipe
from corpusmill.recipe.job import Job
from corpusmill.report import DataReport
from corpusmill.steps.base import Inputs
from corpusmill.steps.finetune import infer_config
from corpusmill.steps.order import run_until
from corpusmill.steps.resolve import resolve_job
from corpusmill.steps.tokenizer import MODEL_TOKENIZER
from corpusmill.store import Artifact
from corpusmill.tokenizer.limits import Lengths
from corpusmill.training.mixing import noise_seeds
from corpusmill.utils.errors import InputError, suggest
from corpusmill.vocab.stored import load_vocab

logger = logging.getLogger(__name__)


def preview(recipe: Recipe, split: str) -> Iterator[dict[str, Any]]:
    """A split's rows in file order, with any id. Training rows carry the first epoch's noise."""
    _check_split(split)
    job = resolve_job(recipe, with_base=False)
    recipe = job.recipe  # With the transforms of an exported base.
    artifacts = run_until(job, "vocab" if _needs_vocab(recipe, split) else "transform")
    _warn_of_bad_calls(job, artifacts["transform"])
    for corpus, rows in _transformed(recipe, artifacts, split):
        shown = _shown(rows)
        if ID in rows.column_names:
            shown = shown.add_column(0, "id", rows[ID])
        if split == "train" and corpus in recipe.generated:
            role = pa.repeat(recipe.generated[corpus].role, len(shown))
            shown = shown.append_column("model-labelled", role)
        yield from map(with_structures, shown.to_pylist())


def preview_tokens(recipe: Recipe, split: str) -> Iterator[dict[str, Any]]:
    """Each row as the token sequences that a chat model gets; none if nothing of it is learnt."""
    _check_split(split)
    if not (recipe.model and issubclass(recipe.objective, CausalLM)):
        raise InputError("--tokens needs a recipe with a `model`, for causal-lm or preference.")
    job = resolve_job(recipe)
    artifacts = run_until(job, "tokenizer")
    _warn_of_bad_calls(job, artifacts["transform"])
    folder = artifacts["tokenizer"].fetch(MODEL_TOKENIZER)
    with own_code.consent_of(recipe.model):
        tokenizer = load_tokenizer(folder)
    objective = recipe.objective(infer_config(job, artifacts["transform"]))
    max_length = Lengths.load(folder).max_length
    for _, rows in _transformed(job.recipe, artifacts, split):
        for position in range(len(rows)):
            row = rows.slice(position, 1)
            sequences = [
                _sequence(tokenizer, *sequence)
                for example in objective.encode(row, tokenizer, None, max_length)
                for sequence in objective.shown_sequences(example)
            ]
            row_id = {"id": row[ID][0].as_py()} if ID in row.column_names else {}
            yield {**row_id, "sequences": sequences}


def _sequence(
    tokenizer: hf.Tokenizer, title: str, ids: list[int], learnt: list[bool]
) -> dict[str, Any]:
    parts, end, shown = [], 0, ""
    for is_learnt, run in groupby(learnt):
        end += len(list(run))
        # Decoding from the start keeps the space before a part's first word.
        text = str(tokenizer.decode(ids[:end], clean_up_tokenization_spaces=False))
        parts.append({"text": text[len(shown) :], "learnt": is_learnt})
        shown = text
    return {"title": title, "parts": parts, "input_ids": ids, "learnt": learnt}


def _check_split(split: str) -> None:
    if split not in SPLITS:
        raise InputError(f"There is no split '{split}'. {suggest(split, SPLITS)}")


def _needs_vocab(recipe: Recipe, split: str) -> bool:
    return split == "train" and any(recipe.pipe(name).needs_vocab for name in recipe.data)


def _transformed(recipe: Recipe, artifacts: Inputs, split: str) -> Iterator[tuple[str, pa.Table]]:
    """Each shard's corpus and rows, with their ids if they have any."""
    vocab = load_vocab(artifacts["vocab"]) if _needs_vocab(recipe, split) else None
    data = PreparedData(artifacts["transform"])
    filled = [corpus for corpus in data.corpora if data.shards(split, corpus)]
    for number, corpus in enumerate(filled):
        pipe, before = recipe.pipe(corpus, vocab), 0
        for shard in data.shards(split, corpus):
            rows = read_shard(shard.path)
            if (ids := shard.ids()) is not None:
                rows = rows.append_column(ID, pa.array(ids, pa.string()))
            positions = before + np.arange(len(rows))
            before += len(rows)
            if split == "train":
                seeds = noise_seeds(recipe.seed, number, np.zeros_like(positions), positions)
                rows = pipe.noise(rows, seeds).rows
            elif split == "test":
                rows = pipe.infer(rows)
            yield corpus, rows


def first_batch(recipe: Recipe, corpus: str, source: DataSource) -> pa.Table | None:
    """A source's first rows as its reader gives them, before any transform. Nothing is stored."""
    roles, languages = recipe.objective.roles, recipe.data[corpus].languages
    tables = read(source, roles, Counter(), languages=languages, labels=recipe.labels)
    return next(map(_shown, tables), None)


def _shown(rows: pa.Table) -> pa.Table:
    """The roles, without those of a search task that have only their default."""
    rows = roles_only(rows)
    if "negative" in rows.column_names and not len(pc.list_flatten(rows["negative"])):
        rows = rows.drop_columns("negative")
    if "relevance" in rows.column_names and pc.max(rows["relevance"]).as_py() == 1:
        rows = rows.drop_columns("relevance")
    return rows


def _warn_of_bad_calls(job: Job, data: Artifact) -> None:
    if "tools" in job.recipe.objective.roles.allowed:
        for warning in DataReport(job, data).bad_calls():
            logger.warning("%s", warning)
