"""Where an export keeps its model, its config and the hashes of its training rows."""

from pathlib import Path

import numpy as np

from corpusmill.transforms.shipping import EXPORT_SUBFOLDER

MODEL = "model"
"""The sub-folder of an artifact that holds an export."""
ADAPTER = "adapter"
"""The sub-folder of an export that holds LoRA's own weights, which are also merged in."""
EXPORT_CONFIG = f"{EXPORT_SUBFOLDER}/card.json"
TRAINED_ON = f"{EXPORT_SUBFOLDER}/trained_on.npy"
TRANSFORMED_INPUTS = f"{EXPORT_SUBFOLDER}/transformed_inputs.npy"
"""Like `TRAINED_ON`, but after the transforms. An export without transforms has none."""
TRAINED_ROWS = f"{EXPORT_SUBFOLDER}/trained_rows.npy"
"""Hashes of the training rows with their answers, by which a warm start finds the new ones."""
KNOWN_TARGETS = f"{EXPORT_SUBFOLDER}/known_targets.npy"
"""Hashes of the targets that were back-translated, or that their translator had trained on."""
LINEAGE = f"{EXPORT_SUBFOLDER}/lineage.json"
INPUT_SUMMARY = f"{EXPORT_SUBFOLDER}/input_summary.json"
"""What `corpusmill drift` compares a log with."""


def is_export(model: Path) -> bool:
    return (model / EXPORT_CONFIG).is_file()


def write_trained_on(model: Path, input_hashes: np.ndarray) -> None:
    _save_distinct(model / TRAINED_ON, input_hashes)


def write_transformed_inputs(model: Path, input_hashes: np.ndarray) -> None:
    _save_distinct(model / TRANSFORMED_INPUTS, input_hashes)


def write_trained_rows(model: Path, row_hashes: np.ndarray) -> None:
    _save_distinct(model / TRAINED_ROWS, row_hashes)


def write_known_targets(model: Path, target_hashes: np.ndarray) -> None:
    _save_distinct(model / KNOWN_TARGETS, target_hashes)


def _save_distinct(path: Path, hashes: np.ndarray) -> None:
    hashes.sort()  # Sorted in place, because np.unique needs several times the memory.
    first = np.append(True, hashes[1:] != hashes[:-1])[: len(hashes)]
    np.save(path, hashes[first])


def read_trained_on(model: Path) -> np.ndarray:
    """Hashes of the inputs that a model trained on, so that no comparison scores it on them."""
    return _load(model / TRAINED_ON)


def read_transformed_inputs(model: Path) -> np.ndarray:
    return _load(model / TRANSFORMED_INPUTS)


def read_known_targets(model: Path) -> np.ndarray:
    return _load(model / KNOWN_TARGETS)


def _load(path: Path) -> np.ndarray:
    return np.load(path) if path.is_file() else np.empty(0, dtype=np.uint64)
