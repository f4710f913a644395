"""The recipe's `tokenizer` section."""

from typing import Literal, Self

from pydantic import Field, model_validator

from corpusmill.config.settings import LocalFile, Settings

Architecture = Literal["encoder", "decoder", "encoder-decoder"]


class TokenizerSettings(Settings):
    """How a tokenizer is trained on the corpus, and how the model uses it."""

    mode: Literal["keep", "extend", "replace"] = "keep"
    """`keep` the base model's tokenizer, `extend` it with new tokens, or `replace` it entirely."""
    type: Literal["unigram", "bpe", "word"] = "unigram"
    """The algorithm. `word` looks up whole words in the `vocab` vocabulary and ignores `size`."""
    size: int = Field(default=8000, gt=0)
    """Maximum number of subwords to train or to add. A small corpus may give fewer."""
    model: LocalFile | None = None
    """Your own SentencePiece `.model` file, used instead of training one."""
    byte_fallback: bool = False
    """Encode characters that are not in the vocabulary as bytes, so that none is unknown."""
    character_coverage: float = Field(default=1.0, ge=0.98, le=1.0)
    """The fraction of characters that the vocabulary covers; 0.9995 suits Chinese or Japanese."""
    normalization: Literal["nmt_nfkc", "nmt_nfkc_cf", "nfkc", "nfkc_cf", "identity"] = "identity"
    """`identity` keeps text as it is. The others are SentencePiece's rules; `_cf` folds case."""
    split_digits: bool = False
    """Make every digit a separate token."""
    temperature: float = Field(default=1.0, ge=1.0)
    """Balances the corpora: each is weighted by its size ** (1 / temperature)."""

    @model_validator(mode="after")
    def _words_only_replace(self) -> Self:
        if self.type == "word" and self.mode == "extend":
            raise ValueError("Whole words cannot extend a base's tokenizer. Set `mode: replace`.")
        if self.type == "word" and self.model:
            raise ValueError("`type: word` takes no SentencePiece `model`. Remove one of the two.")
        return self
