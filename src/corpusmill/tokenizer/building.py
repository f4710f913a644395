"""Training a tokenizer from word counts, and deriving the model's tokenizer from it."""

import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from transformers import (
    CONFIG_MAPPING,
    AutoConfig,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedTokenizerBase,
    TokenizersBackend,
)

from corpusmill.config.languages import Languages
from corpusmill.tokenizer import encoding, export, layouts
from corpusmill.tokenizer.extension import extend
from corpusmill.tokenizer.origins import trace_origins
from corpusmill.tokenizer.processor import SentencePieceProcessor
from corpusmill.tokenizer.settings import Architecture, TokenizerSettings
from corpusmill.tokenizer.templates import check_arguments, set_chat_template
from corpusmill.tokenizer.training import train_sentencepiece
from corpusmill.tokenizer.words import Targets, read_words
from corpusmill.utils.errors import InputError, suggest
from corpusmill.vocab.words import SIDES

_WORDS_TO_VERIFY = 200
_GENERATED_SIDES = {"encoder": (), "encoder-decoder": ("target",), "decoder": SIDES}


@dataclass(frozen=True)
class ModelNeeds:
    """What is needed about the model to build its tokenizer."""

    architecture: Architecture
    config: PreTrainedConfig
    base: PreTrainedTokenizerBase | None
    languages: Mapping[str, Languages | None]
    """By corpus. Empty for a task that does not translate."""
    trust_remote_code: bool = False
    template_arguments: Mapping[str, Any] | None = None

    @classmethod
    def load(
        cls,
        *,
        architecture: Architecture,
        base: Path | None,
        config: Mapping[str, Any] | None,
        languages: Mapping[str, Languages | None],
        trust_remote_code: bool = False,
    ) -> Self:
        languages = languages if architecture == "encoder-decoder" else {}
        if base is None:
            return cls(architecture, new_config(config or {}), None, languages)
        try:
            loaded = AutoConfig.from_pretrained(base, trust_remote_code=trust_remote_code)
            tokenizer = AutoTokenizer.from_pretrained(base, trust_remote_code=trust_remote_code)
        except (ImportError, OSError, ValueError) as error:
            if not trust_remote_code and "trust_remote_code" in str(error):
                raise InputError(
                    f"model.base: The tokenizer in {base} has Python code of its own. Read that "
                    "code, and if you trust it, set `model.trust_remote_code: true`."
                ) from None
            raise InputError(f"model.base: transformers cannot load {base}: {error}") from error
        # Without its files, transformers builds a tokenizer of the special tokens and a space.
        if len(tokenizer) <= len(tokenizer.get_added_vocab()) + 1:
            raise InputError(
                f"model.base: {base} has no tokenizer. Save the model's tokenizer there too."
            )
        return cls(architecture, loaded, tokenizer, languages, trust_remote_code)


@dataclass
class Builder:
    """Call `train`, then `fit_to_model`. `notes` collects messages for the user."""

    settings: TokenizerSettings
    words: Mapping[str, int]
    specials: Sequence[str]
    needs: ModelNeeds | None
    spaces: Collection[str] = ()
    targets: Targets = field(default_factory=Targets)
    notes: list[str] = field(default_factory=list)
    added: int = 0
    _processor: SentencePieceProcessor = field(default_factory=SentencePieceProcessor)
    _trained: TokenizersBackend = field(init=False, repr=False)

    @classmethod
    def from_counts(
        cls,
        settings: TokenizerSettings,
        counts: Path,
        spaces: Mapping[str, Sequence[str]],
        specials: Sequence[str],
        needs: ModelNeeds | None,
    ) -> Self:
        """`counts` and `spaces` are what the vocab step found on each side."""
        words = read_words(counts, settings.temperature)
        targets = Targets()
        if needs and settings.mode == "extend" and (sides := _GENERATED_SIDES[needs.architecture]):
            generated = words if sides == SIDES else read_words(counts, sides=sides)
            targets = Targets(generated, {space for side in sides for space in spaces[side]})
        all_spaces = {space for found in spaces.values() for space in found}
        return cls(settings, words, specials, needs, all_spaces, targets)

    def train(self, folder: Path, vocabulary: Sequence[str] = ()) -> TokenizersBackend | None:
        """Train and save a tokenizer. None if there is too little text and the mode is `keep`."""
        settings = self.settings
        if settings.type == "word":
            self._trained = export.export_words(vocabulary, self.specials)
            export.save_trained(folder, self._trained, None)
            return self._trained
        if settings.model:
            try:
                self._processor = SentencePieceProcessor.from_file(settings.model)
                len(self._processor)  # An empty file only fails on first use.
            except (ValueError, RuntimeError) as error:
                problem = "This is not a SentencePiece model. Give `tokenizer.model` a .model file."
                raise InputError.at(settings.model, None, problem) from error
        elif self.needs and settings.mode == "keep":
            try:
                self._train_sentencepiece(strict_size=False)
            except InputError:
                return None
        else:
            self._train_sentencepiece(strict_size=not self.needs or settings.mode == "replace")
        self._trained = export.export_sentencepiece(self._processor, self.specials)
        export.save_trained(folder, self._trained, self._processor)
        return self._trained

    def _train_sentencepiece(self, *, strict_size: bool) -> None:
        self._processor = train_sentencepiece(
            self.words,
            self.settings,
            self.specials,
            spaces=self.spaces,
            grow_to_fit=not strict_size,
        )
        if strict_size and len(self._processor) < self.settings.size:
            self.notes.append(
                f"The corpus fills only {len(self._processor):,} of the {self.settings.size:,} "
                "pieces in `tokenizer.size`, so the size was lowered."
            )

    def fit_to_model(self, folder: Path) -> PreTrainedTokenizerBase | None:
        """Save the model's tokenizer, and return it as transformers loads it again."""
        needs = self.needs
        if needs is None:
            return None
        tokenizer = self._for_mode(needs)
        export.add_specials(tokenizer, self.specials)
        if tokenizer.pad_token is None:
            tokenizer.pad_token = tokenizer.eos_token
        if needs.architecture == "decoder":
            check_arguments(tokenizer, needs.template_arguments or {})
            set_chat_template(tokenizer, needs.template_arguments)
        if encoding.language_codes(tokenizer) and needs.languages:
            self._set_languages(tokenizer, needs.languages)
        for local_detail in ("is_local", "local_files_only", "name_or_path"):
            tokenizer.init_kwargs.pop(local_detail, None)
        if type(tokenizer).__module__.startswith("transformers."):
            tokenizer.init_kwargs.pop("auto_map", None)  # It names code that was not used.
        tokenizer.save_pretrained(folder)
        if needs.base is not None:
            replaced = self.settings.mode == "replace"
            trace_origins(tokenizer, needs.base, replaced=replaced).save(folder)
            self.added = 0 if replaced else len(tokenizer) - len(needs.base)
        return self._reloaded(tokenizer, folder, needs)

    def _for_mode(self, needs: ModelNeeds) -> PreTrainedTokenizerBase:
        base = needs.base
        sources = [pair.source for pair in needs.languages.values() if pair]
        first_source = next(filter(encoding.LANGUAGE_CODE.fullmatch, sources), "en_XX")
        if base is None:
            return layouts.for_new_model(
                self._trained, needs.config, needs.architecture, first_source
            )
        if self.settings.mode == "keep":
            return copy.deepcopy(base)
        if self.settings.mode == "extend":
            return extend(base, self.words, self._processor, self.settings.size, self.targets)
        if not encoding.language_codes(base):
            return layouts.like_base(self._trained, base)
        tokenizer = layouts.mbart50(self._trained, first_source)
        tokenizer.model_max_length = base.model_max_length
        return tokenizer

    def _set_languages(
        self, tokenizer: PreTrainedTokenizerBase, languages: Mapping[str, Languages | None]
    ) -> None:
        known = encoding.language_codes(tokenizer)
        pairs = [pair for pair in languages.values() if pair]
        for code in sorted({code for pair in pairs for code in (pair.source, pair.target)}):
            can_add = self.settings.mode != "keep" and encoding.LANGUAGE_CODE.fullmatch(code)
            if can_add and code not in known:
                export.add_specials(tokenizer, [code])
                self.notes.append(f"The model had no language code '{code}', so it was added.")
        for name, pair in languages.items():
            try:
                for side in ("source", "target"):
                    encoding.code_id(tokenizer, pair, side)
            except InputError as error:
                raise InputError(f"data.{name}.languages: {error}") from None
        targets = {pair.target for pair in pairs}
        defaults = {"tgt_lang": pairs[0].target if len(targets) == 1 else None}
        # transformers' mBART-50 tokenizer fails to load with a source language that it lacks.
        if pairs[0].source in known:
            defaults["src_lang"] = pairs[0].source
        for name, default in defaults.items():
            setattr(tokenizer, name, default)
            tokenizer.init_kwargs[name] = default

    def _reloaded(
        self, tokenizer: PreTrainedTokenizerBase, folder: Path, needs: ModelNeeds
    ) -> PreTrainedTokenizerBase:
        """Check that the tokenizer survives loading, which rebuilds it for some model families."""
        config = needs.config
        problem = InputError(
            f"transformers loads the tokenizer of a '{config.model_type}' model in its own way, "
            f"which undoes `tokenizer.mode: {self.settings.mode}`. Choose another mode or model."
        )
        try:
            loaded: PreTrainedTokenizerBase = AutoTokenizer.from_pretrained(
                folder, config=config, trust_remote_code=needs.trust_remote_code
            )
        except Exception as error:  # The tokenizers library raises the bare base class.
            raise problem from error
        text = " ".join(list(self.words)[:_WORDS_TO_VERIFY])
        before = tokenizer.encode(text, add_special_tokens=False, verbose=False)
        after = loaded.encode(text, add_special_tokens=False, verbose=False)
        if before != after or len(loaded) != len(tokenizer):
            raise problem
        return loaded


def new_config(config: Mapping[str, Any]) -> PreTrainedConfig:
    """Build `model.config`, rejecting misspelt keys, which transformers would silently accept."""
    overrides = copy.deepcopy(dict(config))
    model_type = str(overrides.pop("model_type", ""))
    if model_type not in CONFIG_MAPPING:
        raise InputError(
            f"`model.config`: transformers has no model type '{model_type}'. "
            + suggest(model_type, CONFIG_MAPPING.keys())
        )
    _check_names(overrides, AutoConfig.for_model(model_type))
    try:
        return AutoConfig.for_model(model_type, **overrides)
    except Exception as error:  # Config validators raise many unrelated exception types.
        raise InputError(f"`model.config`: {error}") from error


def _check_names(given: Mapping[str, Any], defaults: PreTrainedConfig) -> None:
    for name, value in given.items():
        if not hasattr(defaults, name) and name != "attn_implementation":
            raise InputError(
                f"`model.config`: a '{defaults.model_type}' model has no setting '{name}'. "
                + suggest(name, defaults.to_diff_dict())
            )
        section = getattr(defaults, name, None)
        # A section that names its own type may have other settings than the default one.
        is_section = isinstance(section, PreTrainedConfig) and isinstance(value, dict)
        if is_section and "model_type" not in value:
            _check_names(value, getattr(defaults, name))
