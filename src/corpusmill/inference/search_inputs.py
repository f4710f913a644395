"""The inputs of embedding models and rerankers: queries and documents."""

from collections.abc import Mapping
from typing import Any, Self

from corpusmill.corpora.converting.search_rows import document_text
from corpusmill.inference.export_config import ExportConfig
from corpusmill.inference.inputs import InputShape, Record
from corpusmill.objectives import Objective
from corpusmill.objectives.common.collection import DOCUMENT, QUERY
from corpusmill.objectives.common.retrieval import Retrieval
from corpusmill.objectives.embedding import Embedding
from corpusmill.utils.errors import InputError

ROLE_BY_TYPE = {"query": QUERY, "document": DOCUMENT}
_KEYS = (QUERY, DOCUMENT, "document", "text")
_PLAIN_TRANSFORMS = ("lowercase", "normalize", "redact")
SAY_WHICH = "`input_type` (on the command line, `--input-type`) is query or document."


class InputTypeError(InputError):
    """It is not clear whether a text is a query or a document."""


class EmbeddingShape(InputShape):
    """One text. Its key, or else `input_type`, says whether it is a query or a document."""

    def __init__(self, needs_type: bool, input_type: str | None = None) -> None:
        """`needs_type` is whether the model gives one text two vectors, by its type."""
        if input_type not in (None, *ROLE_BY_TYPE):
            raise InputError(f"There is no input type '{input_type}'. {SAY_WHICH}")
        self.roles, self.usual, self.keys = (QUERY, DOCUMENT), ["text"], _KEYS
        self.needs_type, self.input_type = needs_type, input_type

    def with_type(self, input_type: str | None) -> Self:
        return type(self)(self.needs_type, input_type)

    def check_type_is_known(self) -> None:
        if self.needs_type and not self.input_type:
            raise InputTypeError(
                f"This model embeds queries and documents differently, so say which these texts "
                f"are: {SAY_WHICH}"
            )

    def record(self, given: Any) -> Record:
        texts = _texts(given if isinstance(given, Mapping) else {"text": given})
        named = [name for name, role in ROLE_BY_TYPE.items() if role in texts]
        if self.input_type in named or (len(named) == 1 and not self.input_type):
            role = ROLE_BY_TYPE[self.input_type or named[0]]
            return {role: texts[role]}
        if len(named) > 1:
            raise InputTypeError(
                f"An input has both a query and a document, so say which to embed: {SAY_WHICH}"
            )
        if "text" not in texts and named:
            raise InputTypeError(f"An input is a {named[0]}, but the type is {self.input_type}.")
        if "text" not in texts:
            raise InputError("Each input needs a text: alone, or as `query`, `document` or `text`.")
        self.check_type_is_known()
        if self.input_type == "query":
            return {QUERY: texts["text"]}
        return {DOCUMENT: _with_title(texts)}

    def sample(self) -> Record:
        return {ROLE_BY_TYPE[self.input_type or "query"]: "a"}

    def _shown(self, record: Record, given: Mapping[str, Any]) -> Record:
        return {} if given else dict(zip(self.usual, record.values(), strict=True))


class RerankingShape(InputShape):
    """A query and a document: by key, or as a pair."""

    def __init__(self) -> None:
        self.roles, self.usual, self.keys = (QUERY, DOCUMENT), ["query", "document"], _KEYS

    def record(self, given: Any) -> Record:
        given = given.tolist() if hasattr(given, "tolist") else given
        if isinstance(given, list | tuple) and len(given) == len(self.usual):
            given = dict(zip(self.usual, given, strict=True))
        texts = _texts(given) if isinstance(given, Mapping) else {}
        if QUERY not in texts or not texts.keys() & {DOCUMENT, "text"}:
            raise InputError("Each input needs two texts: a `query` and a `document`.")
        document = texts[DOCUMENT] if DOCUMENT in texts else _with_title(texts)
        return {QUERY: texts[QUERY], DOCUMENT: document}

    def _shown(self, record: Record, given: Mapping[str, Any]) -> Record:
        return {} if given else dict(zip(self.usual, record.values(), strict=True))


def shape_of(config: ExportConfig, objective: Objective) -> InputShape:
    if isinstance(objective, Embedding):
        conventions = objective.conventions
        transforms = [each for corpus in config.corpora.values() for each in corpus.transforms]
        prompts_differ = conventions.query_prompt != conventions.document_prompt
        return EmbeddingShape(prompts_differ or not all(map(_treats_both_alike, transforms)))
    if isinstance(objective, Retrieval):
        return RerankingShape()
    return InputShape(objective, config.inputs)


def _treats_both_alike(transform: Mapping[str, Any]) -> bool:
    """A transform's `src_` options are for queries, and its `tgt_` options for documents."""
    options = transform["options"]
    for_queries, for_documents = (
        {name.removeprefix(side): options[name] for name in options if name.startswith(side)}
        for side in ("src_", "tgt_")
    )
    return transform["name"] in _PLAIN_TRANSFORMS and for_queries == for_documents


def _texts(given: Mapping[str, Any]) -> dict[str, str]:
    """The values that are texts. Users may write `document` for the role that training reads."""
    texts = {key: value for key, value in given.items() if isinstance(value, str)}
    return {DOCUMENT: texts["document"], **texts} if "document" in texts else texts


def _with_title(texts: Mapping[str, str]) -> str:
    return document_text(texts) if "title" in texts else texts["text"]
