"""Generating with CTranslate2, on the CPU, as transformers' `generate` does."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from corpusmill.models import converted
from corpusmill.models.generation_settings import GenerationSettings, settings_of
from corpusmill.models.runtimes import Arrays, Seq2SeqRuntime
from corpusmill.store import write_json
from corpusmill.utils.environment import inference_threads
from corpusmill.utils.errors import InputError, require_extra

_WEIGHTS, _VOCABULARY = "model.bin", "shared_vocabulary.json"
_NO_TOKEN = "<no token has this name>"
# Beam search goes on until this many outputs a beam have ended.
_PATIENCE = 2
# Threads that share a small matrix product mostly wait for each other: t5-small in int8 is slower
# on two than on one. So a small model's threads each translate a part of the batch instead.
_BYTES_FOR_A_THREAD = 128 * 2**20


class CTranslate2Runtime(Seq2SeqRuntime):
    def __init__(self, folder: Path) -> None:
        require_extra("ctranslate2", "ctranslate2", "A CTranslate2 export")
        self._config = converted.load_config(folder)
        self._settings = settings_of(folder)
        self._tokens: list[str] = json.loads((folder / _VOCABULARY).read_bytes())
        self._ids = {token: token_id for token_id, token in enumerate(self._tokens)}
        self._translator = _load(folder, vars(self._config))

    @property
    def config(self) -> Any:
        return self._config

    @property
    def generation_settings(self) -> GenerationSettings:
        return GenerationSettings.of(self._settings)

    def generate(self, inputs: Arrays, options: Mapping[str, int]) -> list[list[int]]:
        settings = GenerationSettings.of({**self._settings, **options})
        rows = zip(inputs["input_ids"], inputs["attention_mask"], strict=True)
        sources = [self._as_tokens(ids[mask == 1].tolist()) for ids, mask in rows]
        # CTranslate2 cannot force the last token, so it stops one earlier and that is added here.
        forced_last = [] if settings.forced_last is None else [settings.forced_last]
        limit = options["max_new_tokens"] - len(forced_last)
        if limit == 0:
            return [[settings.start, *forced_last] for _ in sources]

        outputs = []
        for result in self._search(sources, settings, limit):
            candidates = []
            for tokens in result.hypotheses:
                ids = [self._ids[token] for token in tokens]
                candidates.append(ids if ids[-1] in settings.ends else ids + forced_last)
            best = 0
            if settings.beams > 1:
                best = int(np.argmax(np.divide(result.scores, list(map(len, candidates)))))
            outputs.append([settings.start, *candidates[best]])
        return outputs

    def _search(self, sources: list[list[str]], settings: GenerationSettings, limit: int) -> Any:
        """For each source, the candidate outputs and, with beams, their log-probabilities.

        With a length penalty, CTranslate2 stops as soon as enough beams have ended, even if the
        best one is in mid-sentence. Without one it waits for the best, so `generate` divides by
        the lengths itself.
        """
        prefix = [settings.start] if self._config.decoder_start_token is None else []
        if settings.forced_first is not None:
            prefix.append(settings.forced_first)
        has_beams = settings.beams > 1
        return self._translator.translate_batch(
            sources,
            target_prefix=[self._as_tokens(prefix)] * len(sources) if prefix else None,
            max_batch_size=math.ceil(len(sources) / self._translator.num_translators),
            beam_size=settings.beams,
            patience=_PATIENCE,
            num_hypotheses=settings.beams * _PATIENCE if has_beams else 1,
            length_penalty=0,
            return_scores=has_beams,
            end_token=settings.ends,
            return_end_token=True,
            suppress_sequences=[self._as_tokens(ids) for ids in settings.suppressed],
            max_input_length=0,  # The inputs have been cut already.
            min_decoding_length=0,
            max_decoding_length=limit,
        )

    def _as_tokens(self, ids: list[int]) -> list[str]:
        return [self._tokens[token_id] for token_id in ids]


def _load(folder: Path, config: dict[str, Any]) -> Any:
    """CTranslate2 skips a source that has little more than its start and end tokens.

    torch runs the model on it. So the files are loaded with a config that names neither token.
    """
    import ctranslate2

    with TemporaryDirectory() as view:
        for name in (_WEIGHTS, _VOCABULARY):
            Path(view, name).symlink_to((folder / name).absolute())
        unnamed = {"bos_token": _NO_TOKEN, "eos_token": _NO_TOKEN}
        write_json(Path(view, "config.json"), config | unnamed)
        try:
            return ctranslate2.Translator(view, device="cpu", **_threads_for(folder / _WEIGHTS))
        except (OSError, RuntimeError, ValueError) as error:
            cause = str(error).replace(view, str(folder)).rstrip(".")
            raise InputError(
                f"CTranslate2 cannot load {folder}: {cause}. Copy the export again, or upgrade "
                "ctranslate2."
            ) from None


def _threads_for(weights: Path) -> dict[str, int]:
    """How many parts of a batch run at once, on shared weights, and the threads of each."""
    threads = inference_threads()
    useful = math.ceil(weights.stat().st_size / _BYTES_FOR_A_THREAD)
    parts = max(1, threads // max(1, useful))
    return {"inter_threads": parts, "intra_threads": threads // parts}
