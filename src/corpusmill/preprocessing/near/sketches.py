"""Stores the MinHash sketches of each shard, so that appended rows redo few of them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from corpusmill.data import near
from corpusmill.data.near.minhash import Sketches
from corpusmill.executors.parallel import run_locally_or_on_ray
from corpusmill.store import Artifact, Key
from corpusmill.store.store import Build

Cached = Callable[[Key, Build], Artifact]
_VERSION = 1
_BANDS, _BITS = "bands.npy", "bits.npy"


class StoredSketches:
    """The result of `work(file, *arguments)`, which may run on a cluster.

    `settings` has all that can change it, except for the file.
    """

    def __init__(
        self,
        cached: Cached,
        source: tuple[Artifact, str],
        work: Callable[..., Sketches],
        arguments: Sequence[object],
        settings: dict[str, Any],
        plugins: Sequence[type] = (),
    ) -> None:
        shard, file = source
        settings = {"search": near.VERSION, "file": file, **settings}
        inputs = {"rows": shard.files[file]}
        self._artifact = cached(
            Key("sketch-shard", _VERSION, settings, inputs, libraries=near.LIBRARIES),
            lambda folder: run_locally_or_on_ray(
                save_sketches,
                folder,
                work,
                shard.fetch(file),
                *arguments,
                plugins=plugins,
                libraries=near.LIBRARIES,
            ),
        )

    def bands(self) -> np.ndarray:
        """Memory-mapped, so that reading one band leaves the others on disk."""
        return np.asarray(np.load(self._artifact.fetch(_BANDS), mmap_mode="r"))

    def bits(self) -> np.ndarray:
        return np.asarray(np.load(self._artifact.fetch(_BITS)))


def save_sketches(folder: Path, work: Callable[..., Sketches], *arguments: object) -> None:
    bands, bits = work(*arguments)
    np.save(folder / _BANDS, bands)
    np.save(folder / _BITS, bits)
