"""What a transform is, and how one is found by its entry in a recipe."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Sequence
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

_BUILT_IN = {
    name: f"corpusmill.transforms.{target}"
    for name, target in {
        "normalize": "normalize:Normalize",
        "lowercase": "case:Lowercase",
        "uppercase": "case:Uppercase",
        "dedupe": "filters:Dedupe",
        "filtertoolong": "filters:FilterTooLong",
        "filtertooshort": "filters:FilterTooShort",
        "clean": "clean:Clean",
        "prefix": "affixes:Prefix",
        "suffix": "affixes:Suffix",
        "docify": "docify:Docify",
        "sentencepiece": "subwords.sentencepiece:SentencePiece",
        "bpe": "subwords.bpe:Bpe",
        "onmt_tokenize": "subwords.onmt:OnmtTokenize",
        "inferfeats": "features:InferFeats",
        "filterfeats": "features:FilterFeats",
        "switchout": "noise.tokens:SwitchOut",
        "tokendrop": "noise.tokens:TokenDrop",
        "tokenmask": "noise.tokens:TokenMask",
        "bart": "noise.bart:Bart",
    }.items()
}
_DROPPED_SAMPLES = 3


@dataclass
class Context:
    """What one transform may know and record while it works on one batch."""

    corpus: str
    position: int
    """The transform's place in its list."""
    markers: Sequence[str]
    """The specials that the transforms before it declare, which it should leave whole."""
    vocab: Vocab | None
    random: RowRandom | None
    """The batch's randomness in training; None whenever randomness is off."""
    may_drop: bool
    statistics: Counter[str] = field(default_factory=Counter)
    dropped: pa.Table | None = None

    def keep(self, rows: pa.Table, mask: np.ndarray) -> pa.Table:
        """The rows where `mask` is true. The rest are counted, and test rows all stay."""
        if not self.may_drop or mask.all():
            return rows
        rejected = np.flatnonzero(~mask)
        self.statistics["dropped"] += len(rejected)
        self.dropped = rows.take(rejected[:_DROPPED_SAMPLES])
        return rows.filter(mask)


class Transform(Settings):
    """A change to a batch of rows. Its fields are its options in a recipe."""

    version: ClassVar[int] = 1
    """Raised whenever the same options come to give another result."""
    is_random: ClassVar[bool] = False
    """Whether it draws from `context.random`, and so must run afresh each epoch."""
    needs_vocab: ClassVar[bool] = False
    needs_roles: ClassVar[tuple[str, ...]] = (*PLAIN_ROLES, "tokens", "messages")
    """Rows must have at least one of these."""
    breaks: ClassVar[tuple[str, ...]] = ("answers", "tags")
    """The roles that no longer fit the text afterwards."""
    at_inference: ClassVar[bool] = True
    """Whether it runs on test rows and in `predict`, and so ships with the model."""
    noise_options: ClassVar[tuple[str, ...]] = ()
    """Options that have no effect while randomness is off."""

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
        """Several threads call this at once. Columns named `_...` must follow their rows."""

    def undo(self, texts: list[str], markers: Sequence[str]) -> list[str]:
        """A model's outputs as they would have been before this transform."""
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
        """The tokens that it writes on the "source" or "target" side and that must stay whole."""
        return []

    def errors(self, roles: Sequence[str], earlier: Sequence["Transform"]) -> list[str]:
        """Why it is unfit for rows with these roles, or for its place after `earlier`."""
        if broken := [role for role in self.breaks if role in roles]:
            what = {"answers": "answer offsets"}.get(broken[0], broken[0])
            return [f"changes the text, so the {what} would no longer fit it. Remove it."]
        if not set(self.needs_roles) & set(roles):
            return [
                f"needs {'plain text' if self.needs_roles[1:] else self.needs_roles[0]}, and these "
                f"rows have {', '.join(roles)}. Remove it, or give it to another corpus."
            ]
        return []

    def entry(self) -> TransformEntry:
        options = self.model_dump(mode="json", exclude_defaults=True)
        return {self._name: options} if options else self._name


def _plugin_options(unit: type[Transform]) -> list[str]:
    """The options that a plug-in declares. Our own that name files say so by their type."""
    built_in = next(base for base in unit.__mro__ if base.__module__.startswith("corpusmill."))
    return [name for name in unit.model_fields if name not in getattr(built_in, "model_fields", ())]


def _plugin_values(transform: Transform, without: Collection[str] = ()) -> list[Any]:
    names = _plugin_options(type(transform))
    return [getattr(transform, name) for name in names if name not in without]


def _file_names(transform: Transform, without: Collection[str] = ()) -> list[named_files.Name]:
    own = [path for option, path in transform.files().items() if option not in without]
    return [*own, *named_files.files_in(_plugin_values(transform, without))]


def files_of(transform: Transform) -> list[Path]:
    """Every file whose content is in the transform's key."""
    behind_words = named_files.files_behind_words(_plugin_values(transform), type(transform))
    return [*map(Path, _file_names(transform)), *behind_words]


def options_for_key(transform: Transform, without: Collection[str] = ()) -> dict[str, Any]:
    """The options as JSON, with each file's digest in place of its path."""
    options = transform.model_dump(mode="json", exclude=set(without))
    digests = {str(name): digest_file(Path(name)) for name in _file_names(transform, without)}
    words = named_files.digests_behind_words(_plugin_values(transform, without), type(transform))
    return {**named_files.replace_files(options, digests), **words}


def options_for_export(transform: Transform, ship: Callable[[Path], str]) -> dict[str, Any]:
    """The options as JSON. `ship` copies a file into the export, and returns its name there."""
    # With the folder in front, a text is still a path if the name has no extension.
    shipped = {
        str(name): ("./" if isinstance(name, str) else "") + ship(Path(name))
        for name in _file_names(transform)
    }
    return dict(named_files.replace_files(transform.model_dump(mode="json"), shipped))


def name_of(transform: Transform) -> str:
    """The name that it was found under. Not a property, so that an option may be called `name`."""
    return transform._name


REGISTRY = Registry("transform", Transform, _BUILT_IN)  # type: ignore[type-abstract]


def parse_transform(entry: TransformEntry, folder: Path) -> Transform:
    """The transform that a recipe's entry describes. Paths in it start from `folder`."""
    if isinstance(entry, str):
        entry = {entry: None}
    if not isinstance(entry, dict) or len(entry) != 1:
        raise InputError(
            f"{entry!r} is not one transform. Write a name, or a name with its options "
            "indented under it, as in `filtertoolong: {src_seq_length: 100}`."
        )
    [(name, options)] = entry.items()
    return build_transform(REGISTRY.find(str(name)), name, options, folder)


def build_transform(unit: type[Transform], name: str, options: Any, folder: Path) -> Transform:
    if missing := sorted(unit.__abstractmethods__):
        raise InputError(f"The transform '{name}' lacks the method {missing[0]}. Define it.")
    options = {} if options is None else options
    if isinstance(options, dict):
        options = _defaults_with_files(unit, folder) | options
    transform = unit.model_validate(options, context={"folder": folder})
    transform._name = name
    return transform


def _defaults_with_files(unit: type[Transform], folder: Path) -> dict[str, Any]:
    """pydantic does not validate defaults, so those that name files are passed as if given."""
    found = {}
    for option in _plugin_options(unit):
        declared = unit.model_fields[option]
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
