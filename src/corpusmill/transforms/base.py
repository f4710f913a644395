"""The base class of transforms, and building one from its entry in a recipe."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from pydantic import PrivateAttr, ValidationInfo, field_validator

from corpusmill.config.settings import Settings, recipe_folder
from corpusmill.data.roles import SOURCE_ROLES, TARGET_ROLES
from corpusmill.transforms.randomness import RowRandom
from corpusmill.utils import named_files
from corpusmill.utils.digests import digest_file
from corpusmill.utils.errors import InputError
from corpusmill.utils.plugins import Registry
from corpusmill.vocab import Vocab

TransformEntry = str | dict[str, Any]
"""A name, or a mapping from one name to its options."""
PLAIN_ROLES = (*SOURCE_ROLES, *TARGET_ROLES)
ORIGINAL_SOURCE = "_original_source"
OPTION_PREFIX = {"source": "src_", "target": "tgt_"}

_BUILT_IN = {
    "normalize": "corpusmill.transforms.normalize:Normalize",
    "lowercase": "corpusmill.transforms.case:Lowercase",
    "uppercase": "corpusmill.transforms.case:Uppercase",
    "redact": "corpusmill.transforms.redact.transform:Redact",
    "dedupe": "corpusmill.transforms.filters:Dedupe",
    "filtertoolong": "corpusmill.transforms.filters:FilterTooLong",
    "filtertooshort": "corpusmill.transforms.filters:FilterTooShort",
    "clean": "corpusmill.transforms.clean:Clean",
    "similarity": "corpusmill.transforms.similarity:Similarity",
    "prefix": "corpusmill.transforms.affixes:Prefix",
    "suffix": "corpusmill.transforms.affixes:Suffix",
    "docify": "corpusmill.transforms.docify:Docify",
    "fuzzymatch": "corpusmill.transforms.fuzzy_match:FuzzyMatch",
    "terminology": "corpusmill.transforms.terminology:Terminology",
    "inlinetags": "corpusmill.transforms.inline_tags:InlineTags",
    "sentencepiece": "corpusmill.transforms.subwords.sentencepiece:SentencePiece",
    "bpe": "corpusmill.transforms.subwords.bpe:Bpe",
    "onmt_tokenize": "corpusmill.transforms.subwords.onmt:OnmtTokenize",
    "inferfeats": "corpusmill.transforms.features:InferFeats",
    "filterfeats": "corpusmill.transforms.features:FilterFeats",
    "switchout": "corpusmill.transforms.noise.tokens:SwitchOut",
    "tokendrop": "corpusmill.transforms.noise.tokens:TokenDrop",
    "tokenmask": "corpusmill.transforms.noise.tokens:TokenMask",
    "bart": "corpusmill.transforms.noise.bart:Bart",
}
_DROPPED_SAMPLES = 3


@dataclass
class Context:
    """The inputs and counters of one transform while it processes one batch."""

    corpus: str
    position: int
    """The transform's index in its list."""
    markers: Sequence[str]
    """Special tokens that earlier transforms wrote into the text. They must be left intact."""
    vocab: Vocab | None
    random: RowRandom | None
    """The rows' random numbers in training; None when preparing data and at inference."""
    may_drop: bool
    statistics: Counter[str] = field(default_factory=Counter)
    dropped: pa.Table | None = None

    def keep(self, rows: pa.Table, mask: np.ndarray) -> pa.Table:
        """Drop and count the rows where `mask` is false. At inference, no row is dropped."""
        if not self.may_drop or mask.all():
            return rows
        rejected = np.flatnonzero(~mask)
        self.statistics["dropped"] += len(rejected)
        self.dropped = rows.take(rejected[:_DROPPED_SAMPLES])
        return rows.filter(mask)


class Transform(Settings):
    """A change to a batch of rows. Its fields are its options in a recipe."""

    version: ClassVar[int] = 1
    """Part of the cache key. Increase it when the same options start to give another result."""
    is_random: ClassVar[bool] = False
    """Whether it uses `context.random`, and so must run again every epoch."""
    needs_vocab: ClassVar[bool] = False
    needs_roles: ClassVar[tuple[str, ...]] = (*PLAIN_ROLES, "tokens", "messages")
    """Rows must have at least one of these."""
    breaks: ClassVar[tuple[str, ...]] = ("answers", "tags")
    """The roles that it invalidates, such as answer offsets when it changes the text."""
    at_inference: ClassVar[bool] = True
    """Whether it runs on test rows and in `predict`, and so is exported with the model."""
    noise_options: ClassVar[tuple[str, ...]] = ()
    """Options that have no effect while randomness is off."""
    model_options: ClassVar[tuple[str, ...]] = ()
    """Options that name a model. Its corpus pass has its digest in the key, and not its path."""

    _name: str = PrivateAttr("")

    @field_validator("*")
    @classmethod
    def _locate_files(cls, value: Any, info: ValidationInfo) -> Any:
        if info.field_name not in _plugin_options(cls):
            return value
        return named_files.locate(value, recipe_folder(info))

    def model_post_init(self, context: Any, /) -> None:
        target = f"{type(self).__module__}:{type(self).__qualname__}"
        self._name = next((name for name, own in _BUILT_IN.items() if own == target), target)

    @abstractmethod
    def apply(self, rows: pa.Table, context: Context) -> pa.Table:
        """Must be thread-safe, and keep the columns named `_...` aligned with their rows."""

    def undo(self, texts: list[str], markers: Sequence[str]) -> list[str]:
        """Reverse this transform on a model's outputs."""
        return texts

    @property
    def splits_words(self) -> bool:
        return False

    @property
    def needs_original(self) -> bool:
        """Whether it reads `source` as it was before all transforms, in `_original_source`."""
        return False

    def libraries(self) -> tuple[str, ...]:
        """Distributions whose version can change the result."""
        return ()

    def specials(self, side: str) -> list[str]:
        """The special tokens that it writes on the "source" or "target" side."""
        return []

    def usage_errors(self, roles: Sequence[str], earlier: Sequence["Transform"]) -> list[str]:
        """Why it cannot run on rows with these roles, or after the `earlier` transforms."""
        if broken := [role for role in self.breaks if role in roles]:
            what = "answer offsets" if broken[0] == "answers" else broken[0]
            return [f"changes the text, so the {what} would no longer fit it. Remove it."]
        if set(self.needs_roles).isdisjoint(roles):
            needed = "plain text" if len(self.needs_roles) > 1 else self.needs_roles[0]
            hint = "Remove it, or give it to another corpus."
            return [f"needs {needed}, and these rows have {', '.join(roles)}. {hint}"]
        return []

    def entry(self) -> TransformEntry:
        options = self.model_dump(mode="json", exclude_defaults=True)
        return {self._name: options} if options else self._name


def _plugin_options(cls: type[Transform]) -> list[str]:
    """The options that a plug-in adds. Built-in options that name files use `LocalFile`."""
    built_in = next(base for base in cls.__mro__ if base.__module__.startswith("corpusmill."))
    return [name for name in cls.model_fields if name not in getattr(built_in, "model_fields", ())]


def _plugin_values(transform: Transform, without: Collection[str] = ()) -> list[Any]:
    names = _plugin_options(type(transform))
    return [getattr(transform, name) for name in names if name not in without]


def file_names(transform: Transform, without: Collection[str] = ()) -> list[named_files.Name]:
    """The files that the options name, except for the options in `without`."""
    built_in = [path for option, path in transform.files().items() if option not in without]
    return [*built_in, *named_files.files_in(_plugin_values(transform, without))]


def files_of(transform: Transform) -> list[Path]:
    """Every file whose content is part of the transform's cache key."""
    bare_name_files = named_files.files_for_bare_names(_plugin_values(transform), type(transform))
    return [*map(Path, file_names(transform)), *bare_name_files]


def options_for_key(transform: Transform, without: Collection[str] = ()) -> dict[str, Any]:
    """The options as JSON for a cache key, with each file's digest instead of its path."""
    options = transform.model_dump(mode="json", exclude={*without, *transform.model_options})
    digests = {str(name): digest_file(Path(name)) for name in file_names(transform, without)}
    words = named_files.digests_for_bare_names(_plugin_values(transform, without), type(transform))
    return {**named_files.replace_files(options, digests), **words}


def is_built_in(transform: Transform) -> bool:
    return type(transform).__module__.startswith("corpusmill.")


def name_of(transform: Transform) -> str:
    """Its name in the recipe. This is not a property, so that an option can be called `name`."""
    return transform._name


REGISTRY = Registry("transform", Transform, _BUILT_IN)  # type: ignore[type-abstract]


def parse_transform(entry: TransformEntry, folder: Path) -> Transform:
    """Build the transform for a recipe's entry. Relative paths start from `folder`."""
    if isinstance(entry, str):
        entry = {entry: None}
    if not isinstance(entry, dict) or len(entry) != 1:
        raise InputError(
            f"{entry!r} is not one transform. Write a name, or a name with its options "
            "indented under it, as in `filtertoolong: {src_seq_length: 100}`."
        )
    [(name, options)] = entry.items()
    return build_transform(REGISTRY.find(str(name)), name, options, folder)


def build_transform(cls: type[Transform], name: str, options: Any, folder: Path) -> Transform:
    if missing := sorted(cls.__abstractmethods__):
        raise InputError(f"The transform '{name}' lacks the method {missing[0]}. Define it.")
    options = {} if options is None else options
    if isinstance(options, dict):
        options = _defaults_with_files(cls, folder) | options
    transform = cls.model_validate(options, context={"folder": folder})
    transform._name = name
    return transform


def _defaults_with_files(cls: type[Transform], folder: Path) -> dict[str, Any]:
    """pydantic does not validate defaults, so those that name files are passed as if given."""
    found = {}
    for option in _plugin_options(cls):
        declared = cls.model_fields[option]
        if declared.is_required() or declared.default_factory_takes_validated_data:
            continue
        default = declared.get_default(call_default_factory=True)
        try:
            names_files = bool(named_files.files_in(named_files.locate(default, folder)))
        except ValueError:
            names_files = True  # Validation reports the missing file under the option's name.
        if names_files:
            found[declared.alias or option] = default
    return found
