"""The recipe's `tokenizer` section."""

from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, model_validator

from corpusmill.config.settings import LocalFile, Settings

if TYPE_CHECKING:
    pass


class TokenizerSettings(Settings):
    """The tokenizer that is trained on the corpus, and what the model gets of it."""

    mode: Literal["keep", "extend", "replace"] = "keep"
    """`keep` the base's tokenizer, `extend` it with what it lacks, or `replace` it with ours."""
    type: Literal["unigram", "bpe", "word"] = "unigram"
    """How text is split. `word` looks whole words up in the vocabulary, whatever its size."""
    size: int = Field(default=8000, gt=0)
    """The most pieces to train or to add; lowered when the corpus cannot fill it."""
    model: LocalFile | None = None
    """Your own SentencePiece `.model` file, used in place of training one."""
    byte_fallback: bool = False
    """Spell characters that have no piece as bytes, so that nothing is unknown."""
    character_coverage: float = Field(default=1.0, ge=0.98, le=1.0)
    """The share of the text whose characters get a piece; 0.9995 suits Chinese or Japanese."""
    normalization: Literal["nmt_nfkc", "nmt_nfkc_cf", "nfkc", "nfkc_cf", "identity"] = "identity"
    """`identity` keeps text as it is. The others are SentencePiece's rules; `_cf` folds case."""
    split_digits: bool = False
    """Make every digit a piece of its own."""
    temperature: float = Field(default=1.0, ge=1.0)
    """Evens out the corpora: each one's share of the training is its size ** (1 / temperature)."""

    @model_validator(mode="after")
    def _words_only_replace(self) -> Self:
        if self.type == "word" and self.mode == "extend":
            raise ValueError("Whole words cannot extend a base's tokenizer. Set `mode: replace`.")
        if self.type == "word" and self.model:
            raise ValueError("`type: word` takes no SentencePiece `model`. Remove one of the two.")
        return self


Architecture = Literal["encoder", "decoder", "encoder-decoder"]
