"""Running packed blocks so that their rows cannot see each other.

Each row becomes a sequence of its own. That holds for every architecture, whereas many ignore
position ids or a custom attention mask. Rows of similar length share a forward pass, so little is
padded, and attention costs less than on the whole block.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from corpusmill.models.types import Module, Tensors
from corpusmill.objectives.common.base import IGNORED, Example
from corpusmill.objectives.common.merging import ROW_LENGTHS

# A further pass is worth its overhead where it saves more padding than this.
_PADDING_FRACTION = 0.1
_PADDING_TOKENS = 64


def rows_by_pass(examples: Sequence[Example]) -> list[Sequence[Example]]:
    """Split packed blocks into their rows, and group the rows into forward passes."""
    if not any(ROW_LENGTHS in example for example in examples):
        return [examples]
    rows = [row for example in examples for row in _rows_of(example)]
    rows.sort(key=lambda row: -len(row["input_ids"]))
    passes: list[list[Example]] = [[]]
    width, tokens = len(rows[0]["input_ids"]), 0
    for row in rows:
        length = len(row["input_ids"])
        tokens += length
        padding = width * (len(passes[-1]) + 1) - tokens
        if padding > _PADDING_FRACTION * tokens + _PADDING_TOKENS:
            passes.append([])
            width = tokens = length
        passes[-1].append(row)
    return list(passes)


def _rows_of(block: Example) -> list[Example]:
    """The block's rows that have a label. The others add nothing to the loss."""
    cuts = np.cumsum(block.get(ROW_LENGTHS, []), dtype=int)[:-1]
    columns = {name: np.split(block[name], cuts) for name in ("input_ids", "labels")}
    counts = [np.count_nonzero(labels != IGNORED) for labels in columns["labels"]]
    if "draws" in block:  # Token detection has one for each label.
        columns["draws"] = np.split(block["draws"], np.cumsum(counts)[:-1])
    return [{name: column[n] for name, column in columns.items()} for n in np.flatnonzero(counts)]


def join_passes(passes: Sequence[Tensors]) -> Tensors:
    """Join the passes into one flat mapping, which the training loop can move to its device."""
    return {
        f"{name}:{number}" if number else name: tensor
        for number, batch in enumerate(passes)
        for name, tensor in batch.items()
    }


def split_passes(batch: Tensors) -> list[Tensors]:
    passes: dict[str, Tensors] = defaultdict(dict)
    for key, tensor in batch.items():
        name, _, number = key.partition(":")
        passes[number][name] = tensor
    return list(passes.values())


def passes_to_run(model: Module, passes: Sequence[Tensors]) -> int:
    """Under FSDP the ranks fetch each layer together, so all must run equally many passes."""
    import torch

    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return len(passes)
    from torch.distributed.fsdp import FSDPModule

    if not any(isinstance(module, FSDPModule) for module in model.modules()):
        return len(passes)
    most = torch.tensor(len(passes), device=passes[0]["input_ids"].device)
    torch.distributed.all_reduce(most, torch.distributed.ReduceOp.MAX)
    return int(most)
