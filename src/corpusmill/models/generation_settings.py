"""A model's generation settings. Of a base's own, only the token ids and the beams are kept.

Sampling, penalties and minimum lengths were chosen for the base's old task. They would change the
answers of a model that has learnt another, and some combinations cannot even be loaded or saved.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

from corpusmill.models import hf
from corpusmill.models.layout import is_export
from corpusmill.store import write_json
from corpusmill.utils.errors import InputError

_CONFIG, _GENERATION_CONFIG = "config.json", "generation_config.json"
_TOKEN_IDS = tuple(
    f"{role}_token_id"
    for role in ("bos", "eos", "pad", "decoder_start", "forced_bos", "forced_eos")
)
# transformers drops the other legacy keys of a config.json as it loads one.
_LEFT_IN_CONFIG = ("task_specific_params", "force_bos_token_to_be_generated")


def settings_of(model: Path) -> dict[str, Any]:
    """The arguments of the GenerationConfig for the model in this folder."""
    config, stated = _config(model), _read(_settings_file(model))
    settings = {name: stated.get(name) for name in _TOKEN_IDS}
    for name in ("eos_token_id", "pad_token_id", "decoder_start_token_id"):
        if settings[name] is None:
            settings[name] = config.get(name)
    if stated.get("force_bos_token_to_be_generated"):  # As the first BART models wrote it.
        settings["forced_bos_token_id"] = settings["bos_token_id"]
    # Marian starts its decoder with the pad token, and must be kept from generating it.
    pad = settings["pad_token_id"]
    if [pad] in (stated.get("bad_words_ids") or ()) and pad not in _ids(settings["eos_token_id"]):
        settings["bad_words_ids"] = [[pad]]
    beams = stated.get("num_beams")
    settings |= {"do_sample": False, "num_beams": beams if _is_count(beams) else 1}
    if is_export(model):
        settings["max_new_tokens"] = stated.get("max_new_tokens")
    return {name: value for name, value in settings.items() if value is not None}


class GenerationSettings(NamedTuple):
    """All that `settings_of` keeps, in the form that a runtime without `generate` needs."""

    start: int
    """The decoder's first input."""
    ends: list[int]
    forced_first: int | None
    forced_last: int | None
    """The token that ends an output which reaches its limit."""
    suppressed: list[list[int]]
    beams: int
    max_new_tokens: int | None

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        """`settings` are under the names of transformers' GenerationConfig."""
        start = settings.get("decoder_start_token_id")
        return cls(
            start=settings.get("bos_token_id", 0) if start is None else start,
            ends=_ids(settings.get("eos_token_id")),
            forced_first=settings.get("forced_bos_token_id"),
            forced_last=min(_ids(settings.get("forced_eos_token_id")), default=None),
            suppressed=settings.get("bad_words_ids") or [],
            beams=settings.get("num_beams") or 1,
            max_new_tokens=settings.get("max_new_tokens"),
        )


def outgrows_default_cache(config: hf.Config) -> bool:
    """transformers gives T5's decoder a cache with as many layers as the encoder has."""
    encoder, decoder = (getattr(config, n, None) for n in ("num_layers", "num_decoder_layers"))
    return bool(encoder and decoder and decoder > encoder)


def end_ids(model: hf.Model) -> set[int]:
    """The tokens at which the model's own settings stop generation."""
    return set(_ids(model.generation_config.eos_token_id))


def check_settings(base: Path, beams: int | None) -> None:
    """Raises InputError for what would make `generate` fail. `beams` is the recipe's."""
    config, file, settings = _config(base), _settings_file(base), settings_of(base)
    stated = _read(file).get("num_beams")
    if not beams and stated is not None and not _is_count(stated):
        problem = f"`num_beams` is {stated!r}, and must be 1 or more. Set `evaluate.beams`."
        raise InputError.at(file, None, problem)
    size = config.get("vocab_size")
    for name in ("decoder_start_token_id", "forced_bos_token_id", "forced_eos_token_id"):
        for token in _ids(settings.get(name)):
            if not isinstance(token, int) or token < 0 or (size and token >= size):
                problem = f"`{name}` is {token!r}, which is not one of the model's token ids."
                raise InputError.at(file, None, f"{problem} Correct it in a copy of the model.")
    if not all(isinstance(token, int) for token in _ids(settings.get("eos_token_id"))):
        problem = "`eos_token_id` must be a token id or a list of them."
        raise InputError.at(file, None, f"{problem} Correct it in a copy of the model.")


def link_with_clean_settings(base: Path, view: Path, *, trained: bool) -> Path:
    """Fill `view` with links to the base's files, and with our settings in place of its own."""
    from transformers import GenerationConfig

    config, settings = _read(base / _CONFIG), settings_of(base)
    # Training starts the decoder with the token in config.json, so generation must too.
    if trained and config.get("decoder_start_token_id") is not None:
        settings["decoder_start_token_id"] = config["decoder_start_token_id"]
    legacy = {*GenerationConfig().to_dict(), *_LEFT_IN_CONFIG}
    legacy -= {*_TOKEN_IDS, "use_cache", "transformers_version"}
    view.mkdir()
    for file in base.iterdir():
        if file.name not in (_CONFIG, _GENERATION_CONFIG):
            (view / file.name).symlink_to(file.absolute())
    write_json(view / _CONFIG, {k: v for k, v in config.items() if k not in legacy})
    write_json(view / _GENERATION_CONFIG, settings)
    return view


def record_settings(export: Path, beams: int | None, max_new_tokens: int | None) -> None:
    """Write the recipe's settings into an export, so that plain `generate` searches as we do."""
    given = {"num_beams": beams, "max_new_tokens": max_new_tokens}
    replace_settings(export, {name: value for name, value in given.items() if value})


def search_settings(export: Path) -> dict[str, int]:
    """The present values of the settings that `record_settings` may replace."""
    path = export / _GENERATION_CONFIG
    stated = _read(path) if path.is_file() else {}
    return {name: stated[name] for name in ("num_beams", "max_new_tokens") if stated.get(name)}


def replace_settings(export: Path, changes: Mapping[str, int]) -> None:
    if changes:
        path = export / _GENERATION_CONFIG
        settings = {**_read(path), **changes}
        path.unlink()  # It is a link to the cached weights' own file.
        # In transformers' own layout, so that undoing a change gives the same bytes again.
        path.write_text(json.dumps(settings, indent=2, sort_keys=True) + "\n", encoding="utf-8")


def _settings_file(model: Path) -> Path:
    return model / (_GENERATION_CONFIG if (model / _GENERATION_CONFIG).is_file() else _CONFIG)


def _config(model: Path) -> Mapping[str, Any]:
    """The model's config.json. A composite model has its token ids in its decoder's section."""
    config = _read(model / _CONFIG)
    inner = config.get("decoder") or config.get("text_config")
    given = {name: value for name, value in config.items() if value is not None}
    return {**inner, **given} if isinstance(inner, dict) else given


def _read(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (TypeError, ValueError) as error:
        problem = "This is not a JSON object. Correct it in a copy of the model."
        raise InputError.at(file, getattr(error, "lineno", None), problem) from error


def _ids(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _is_count(value: Any) -> bool:
    return isinstance(value, int) and value >= 1
