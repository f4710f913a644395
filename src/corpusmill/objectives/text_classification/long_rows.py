"""Reading a row that is longer than `max_length` in short windows, and pooling their logits.

Windows are much shorter than the model's limit, because one telling sentence is lost among 500
other tokens. Such a row's example holds all its tokens, and says where its windows lie.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from corpusmill.models import hf
from corpusmill.models.types import ModelBundle, Module, Tensor, Tensors
from corpusmill.objectives.common.base import Example
from corpusmill.objectives.common.batching import input_arrays, pad_inputs, run_in_batches
from corpusmill.objectives.common.label_values import Kind
from corpusmill.objectives.common.overflow import Overflow
from corpusmill.objectives.common.sections import RecipeSections
from corpusmill.objectives.common.windows import overlap_for
from corpusmill.tokenizer.token_counts import TokenCounter

STRIDE = "stride"
"""The key in a task config of the windows' overlap. A model that has none cuts long rows."""
WINDOWS = "classifier_windows"
"""The key of a long row's `Windows` in its example."""
CUT = "cut"
"""The key that marks an example which has lost text."""
MIN_STRIDE = "min_window_stride"
"""The key in a model's own configuration of what `min_stride` gave."""
INPUTS = ("input_ids", "token_type_ids")
_LENGTHS_IN_A_ROW = 16
_SHORTEST_WINDOW = 48
_MIN_FRACTION_IN_WINDOWS = 0.1
_PREDICTION_TOKENS = 4096
_ROWS_AT_ONCE = 256


class Windows(NamedTuple):
    text: slice
    """The tokens that the windows move over. Every window has all the others around it."""
    size: int
    step: int
    starts: np.ndarray
    """Counted from the start of `text`."""

    def shifted(self, shift: int) -> np.ndarray:
        """Starts that cover the text, on a grid that begins `shift` tokens before it."""
        last = self.text.stop - self.text.start - self.size
        return np.unique(np.arange(-shift, last + self.step, self.step).clip(0, last))


def stride_for(recipe: RecipeSections) -> int | None:
    """None for a model that is kept as it is, unless it was trained on windows or asks for them."""
    model = recipe.model
    if model and model.stride is not None:
        if model.max_length:  # This refuses a stride that does not fit.
            overlap_for(model.stride, model.max_length, model.max_length)
        return model.stride
    if not (model and recipe.train):
        return None
    return min(_SHORTEST_WINDOW, model.max_length or _SHORTEST_WINDOW) // 2


def min_stride(examples: Sequence[Example]) -> int:
    """A model that has hardly trained on windows needs them as long as its longer training rows."""
    if np.mean([WINDOWS in example for example in examples]) >= _MIN_FRACTION_IN_WINDOWS:
        return 0
    lengths = [len(example["input_ids"]) for example in examples if WINDOWS not in example]
    return int(np.quantile(lengths, 0.9)) // 2


def tokens_read(max_length: int) -> int:
    """The most tokens of a row that windows cover, which bounds the cost of a giant input."""
    return _LENGTHS_IN_A_ROW * max_length


def find_overflow(texts: Sequence[pa.Array], counter: TokenCounter, max_length: int) -> Overflow:
    """The rows that lose text although they are read in windows."""
    limit = tokens_read(max_length)
    cut = counter.too_long(texts, limit)
    if len(texts) == 2:
        both_long = np.all(
            [counter.too_long([side], max_length // 2 - 2) for side in texts], axis=0
        )
        if len(rows := np.flatnonzero(both_long)):
            pairs = [side.take(rows).to_pylist() for side in texts]
            cut[rows] = [CUT in each for each in encode(pairs, counter.tokenizer, max_length, 0)]
        return Overflow(cut, wording={"limit": "what windows cover"})
    return Overflow(cut, wording={"limit": f"{limit:,} tokens"})


def encode(
    texts: Sequence[list[str]], tokenizer: hf.Tokenizer, max_length: int, stride: int | None
) -> list[Example]:
    """An example for each row. `texts` has one column, or two for pairs."""
    examples: list[Example] = []
    for start in range(0, len(texts[0]), _ROWS_AT_ONCE):
        chunk = [column[start : start + _ROWS_AT_ONCE] for column in texts]
        encoded = _tokenize(tokenizer, chunk, return_special_tokens_mask=True)
        for example, *row in zip(encoded, *chunk, strict=True):
            is_special = example.pop("special_tokens_mask")
            if not is_special:
                # Without start and end tokens, as in GPT-2, an empty text has no tokens at all.
                examples.append({"input_ids": [tokenizer.pad_token_id]})
            elif len(is_special) <= max_length:
                examples.append(example)
            elif stride is None or sum(is_special) >= max_length:
                columns = [[text] for text in row]
                [cut] = _tokenize(tokenizer, columns, truncation=True, max_length=max_length)
                examples.append({**cut, CUT: True})
            else:
                sides = _sides(tokenizer, row, is_special)
                examples.append(_in_windows(example, sides, max_length, stride))
    return examples


def _tokenize(tokenizer: hf.Tokenizer, texts: Sequence[list[str]], **options: Any) -> list[Example]:
    encoded = tokenizer(*texts, return_attention_mask=False, verbose=False, **options)
    return [dict(zip(encoded, row, strict=True)) for row in zip(*encoded.values(), strict=True)]


def _sides(tokenizer: hf.Tokenizer, row: list[str], is_special: list[int]) -> list[np.ndarray]:
    """The positions of the first text's tokens, and those of the second's."""
    positions = np.flatnonzero(np.logical_not(is_special))
    count = len(positions)
    if len(row) == 2:
        count = len(_tokenize(tokenizer, [row[:1]], add_special_tokens=False)[0]["input_ids"])
    return np.split(positions, [count])


def _in_windows(whole: Example, sides: list[np.ndarray], max_length: int, stride: int) -> Example:
    """Of a pair, the longer text is read in windows, and the other one is repeated in each."""
    other, text = sorted(sides, key=len)
    specials = len(whole["input_ids"]) - len(other) - len(text)
    beside = min(len(other), (max_length - specials) // 2)
    read = min(len(text), tokens_read(max_length) - specials - beside)
    lost = np.concatenate([other[beside:], text[read:]])
    at = int(text[0] - (lost < text[0]).sum())
    size = max(max(_SHORTEST_WINDOW, 2 * stride) - specials, beside, 1)
    size = min(size, max_length - specials - beside, read)
    step = size - min(stride, size * 3 // 4)
    windows = Windows(slice(at, at + read), size, step, np.zeros(0, int))
    example: Example = {name: np.delete(ids, lost) for name, ids in whole.items()}
    example[WINDOWS] = windows._replace(starts=windows.shifted(0))
    return {**example, CUT: True} if len(lost) else example


def mixes_rows(examples: Sequence[Example]) -> bool:
    """Whether windows would be padded to the length of whole rows, which `length` cannot count."""
    return len({WINDOWS in example for example in examples}) > 1


def length(example: Example) -> int:
    """The tokens of all its windows."""
    if WINDOWS not in example:
        return len(example["input_ids"])
    text, size, _, starts = example[WINDOWS]
    return len(starts) * int(len(example["input_ids"]) - (text.stop - text.start) + size)


def sequences(example: Example) -> list[Example]:
    """What the model is given of a row: the row itself, or its windows."""
    if WINDOWS not in example:
        return [example]
    text, size, _, starts = example[WINDOWS]
    inputs = {name: example[name] for name in INPUTS if name in example}
    return [
        {
            name: np.concatenate([ids[: text.start], ids[text][at : at + size], ids[text.stop :]])
            for name, ids in inputs.items()
        }
        for at in starts
    ]


def collate(examples: Sequence[Example], tokenizer: hf.Tokenizer) -> Tensors:
    """With any long row, `WINDOWS` is a mask of rows by windows, true for each sequence in turn."""
    import torch

    by_row = [sequences(example) for example in examples]
    batch = pad_inputs([each for row in by_row for each in row], tokenizer)
    counts = torch.tensor([len(row) for row in by_row])
    if (most := int(counts.max())) > 1:
        batch[WINDOWS] = torch.arange(most) < counts[:, None]
    return batch


def row_logits(model: Module, batch: Tensors, kind: Kind) -> Tensor:
    """Each row's logits, pooled over its windows as by `_pooled`, but with gradients."""
    inputs = dict(batch)
    mask = inputs.pop(WINDOWS, None)
    logits: Tensor = model(**inputs).logits.float()
    if mask is None:
        return logits

    def by_row(values: Tensor) -> Tensor:
        return values.new_full((*mask.shape, values.shape[1]), -np.inf).index_put((mask,), values)

    if kind == "single":
        return by_row(logits).logsumexp(1) - mask.sum(1, keepdim=True).log()
    highest = by_row(logits).amax(1)
    return highest if kind == "multi" else (highest - by_row(-logits).amax(1)) / 2


def _pooled(logits: np.ndarray, kind: Kind) -> np.ndarray:
    """One window must be able to decide, among the few of training as among all of a row's."""
    highest: np.ndarray = logits.max(0)
    if kind == "single":
        # Unlike the maximum, this also lets many unsure windows outvote a confident one.
        return np.asarray(highest + np.log(np.exp(logits - highest).mean(0)))
    # A window can pull a number down as well as up.
    return highest if kind == "multi" else (highest + logits.min(0)) / 2


def logits_of(bundle: ModelBundle, examples: Sequence[Example], kind: Kind) -> np.ndarray:
    """A row for each example. It needs no torch, so that an ONNX export does not."""

    def run(batch: list[Example]) -> list[np.ndarray]:
        return list(bundle.encoder.logits(input_arrays(batch, bundle.tokenizer)))

    def pooled(example: Example) -> np.ndarray:
        return _pooled(np.array(run_in_batches(sequences(example), _PREDICTION_TOKENS, run)), kind)

    whole = iter(run_in_batches([e for e in examples if WINDOWS not in e], _PREDICTION_TOKENS, run))
    return np.array([pooled(each) if WINDOWS in each else next(whole) for each in examples])
