"""Sentence and word vectors from the last hidden layer of a torch model.

The vectors are float32, and are not normalised. Callers pass a few thousand rows at a time.
"""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa

from corpusmill.inference.predictor import Predictor
from corpusmill.models import hf, pretrained
from corpusmill.models.formats import TORCH
from corpusmill.models.quiet import without_loading_reports
from corpusmill.models.types import ModelBundle, Module, Tensor, Tensors
from corpusmill.objectives.common.base import IGNORED, Example
from corpusmill.objectives.common.batching import inputs_for, run_in_batches
from corpusmill.objectives.common.windows import labelled_windows
from corpusmill.objectives.text_classification import TextClassification
from corpusmill.tokenizer.encoding import length_limit
from corpusmill.tokenizer.token_counts import TokenCounter
from corpusmill.tokenizer.tokenized import surrounding_ids, tokenize
from corpusmill.utils.errors import InputError

# A CPU is fastest while the activations stay in its cache.
_BATCH_TOKENS_ON_A_CPU, _BATCH_TOKENS = 1024, 8192


def load_encoder(folder: Path, max_length: int | None = None) -> ModelBundle:
    """The base model in `folder`, without a head, on the chosen device."""
    import torch
    from transformers import AutoModel

    from corpusmill.models.devices import choose_device
    from corpusmill.models.dtypes import frozen_options
    from corpusmill.models.runtimes.torch_runtime import TorchRuntime

    device = torch.device(choose_device())
    with without_loading_reports():
        tokenizer = pretrained.load_tokenizer(folder)
        model, _ = pretrained.load_pretrained(folder, AutoModel, **frozen_options(folder, device))
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    cast(Module, model).to(device).eval()
    limit = length_limit(tokenizer, model.config, max_length)
    return ModelBundle(TorchRuntime(model), tokenizer, None, limit)


def export_vectors(predictor: Predictor, rows: pa.Table, corpus: str | None = None) -> np.ndarray:
    """`sentence_vectors` of raw rows, after the export's transforms for that corpus."""
    if predictor.runtime != TORCH:
        raise InputError("A converted export has no hidden layer to read. Use the torch export.")
    roles = predictor.objective.inputs_in(rows)
    return predictor.run(partial(sentence_vectors, roles=roles), rows.select(roles), corpus)


def sentence_vectors(bundle: ModelBundle, rows: pa.Table, roles: Sequence[str]) -> np.ndarray:
    """For each row, the mean over its tokens. A long row is cut to the model's limit.

    `roles` names the one or two columns to read, which hold texts or lists of words.
    """

    def run(batch: list[Example]) -> list[np.ndarray]:
        inputs = inputs_for(bundle.model, batch, bundle.tokenizer)
        return list(_mean(_last_hidden_layer(bundle.model, inputs), inputs))

    if not len(rows):
        return np.zeros((0, _width(bundle.model)), np.float32)
    with bundle.runtime.inference_mode():
        return np.array(
            run_in_batches(_encode(bundle, rows, roles), batch_tokens(bundle.model), run)
        )


def logits_and_vectors(
    bundle: ModelBundle, rows: pa.Table, objective: TextClassification
) -> tuple[np.ndarray, np.ndarray]:
    """A text classifier's logits and its `sentence_vectors`, from one pass over rows that fit."""
    roles = objective.inputs_in(rows)
    outputs: list[Any] = []

    def run(batch: list[Example]) -> list[tuple[np.ndarray, np.ndarray]]:
        inputs = inputs_for(bundle.model, batch, bundle.tokenizer)
        outputs.clear()
        logits = bundle.model(**inputs).logits.float().cpu().numpy()
        hidden = outputs[0].get("encoder_last_hidden_state", outputs[0].last_hidden_state)
        return list(zip(logits, _mean(hidden, inputs), strict=True))

    body = bundle.model.base_model
    with (
        bundle.runtime.inference_mode(),
        body.register_forward_hook(lambda _module, _inputs, output: outputs.append(output)),
    ):
        pairs = run_in_batches(_encode(bundle, rows, roles), batch_tokens(bundle.model), run)
    logits = np.array([each for each, _ in pairs])
    # A long row's vector is that of its start, but its logits must be those of `predict`.
    long = TokenCounter(bundle.tokenizer).too_long([rows[r] for r in roles], bundle.max_length)
    if long.any():
        logits[long] = objective.logits(bundle, rows.filter(long))
    return logits, np.array([vector for _, vector in pairs])


def word_vectors(bundle: ModelBundle, sentences: Sequence[Sequence[str]]) -> list[np.ndarray]:
    """For each sentence, a row for each word: that of its first token, as a tagger reads it.

    A long sentence is read in windows. A word that has no token of its own gets zeros.
    """
    frame = surrounding_ids(bundle.tokenizer)
    texts = tokenize(bundle.tokenizer, [" ".join(words) for words in sentences])
    windows: list[Example] = []
    for number, (words, text) in enumerate(zip(sentences, texts, strict=True)):
        starts = accumulate((len(word) + 1 for word in words), initial=0)
        spans = [(at, at + len(word)) for word, at in zip(words, starts, strict=False)]
        # Each first token is labelled with the position of its word.
        labels = np.full(len(text.ids), IGNORED)
        for position, tokens in enumerate(text.covering(spans)):
            if tokens.start < tokens.stop and labels[tokens.start] == IGNORED:
                labels[tokens.start] = position
        for window in labelled_windows(text.ids, labels, bundle.max_length, frame=frame):
            windows.append({**window, "sentence": number})

    def run(batch: list[Example]) -> list[np.ndarray]:
        inputs = inputs_for(bundle.model, batch, bundle.tokenizer)
        hidden = _last_hidden_layer(bundle.model, inputs).float().cpu().numpy()
        return [
            states[np.flatnonzero(window["labels"] != IGNORED)]
            for states, window in zip(hidden, batch, strict=True)
        ]

    with bundle.runtime.inference_mode():
        found = run_in_batches(windows, batch_tokens(bundle.model), run)
    vectors = [np.zeros((len(words), _width(bundle.model)), np.float32) for words in sentences]
    for window, states in zip(windows, found, strict=True):
        vectors[window["sentence"]][window["labels"][window["labels"] != IGNORED]] = states
    return vectors


def _encode(bundle: ModelBundle, rows: pa.Table, roles: Sequence[str]) -> list[Example]:
    columns = [
        [" ".join(cell) if isinstance(cell, list) else cell for cell in rows[role].to_pylist()]
        for role in roles
    ]
    encoded = bundle.tokenizer(
        *columns, truncation=True, max_length=bundle.max_length, return_attention_mask=False
    )
    by_row = zip(*encoded.values(), strict=True)
    examples = [dict(zip(encoded, values, strict=True)) for values in by_row]
    # Without start and end tokens, as in GPT-2, an empty text would have no tokens at all.
    return [
        e if e["input_ids"] else {"input_ids": [bundle.tokenizer.pad_token_id]} for e in examples
    ]


def _last_hidden_layer(model: hf.Model, inputs: Tensors) -> Tensor:
    body = model.get_encoder() if model.config.is_encoder_decoder else model.base_model
    hidden: Tensor = body(**inputs).last_hidden_state
    return hidden


def _mean(hidden: Tensor, inputs: Tensors) -> np.ndarray:
    mask = inputs["attention_mask"].unsqueeze(-1)
    return ((hidden.float() * mask).sum(1) / mask.sum(1)).cpu().numpy()


def _width(model: hf.Model) -> int:
    return int(model.config.get_text_config().hidden_size)


def batch_tokens(model: hf.Model) -> int:
    return _BATCH_TOKENS_ON_A_CPU if model.device.type == "cpu" else _BATCH_TOKENS
