"""A wrapper for SentencePiece that validates input on which the library would crash or guess."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO, Self

import sentencepiece


class SentencePieceProcessor:
    """Text to ids and pieces, and back. Empty bytes give a processor without a model."""

    def __init__(self, model: bytes = b"") -> None:
        self._bytes = bytes(model)
        self._loaded = None
        if self._bytes:
            try:
                self._loaded = sentencepiece.SentencePieceProcessor(model_proto=self._bytes)
            except (RuntimeError, ValueError) as error:
                raise ValueError("This is not a SentencePiece model.") from error

    @classmethod
    def from_file(cls, file: str | PathLike[str] | BinaryIO) -> Self:
        return cls(Path(file).read_bytes() if isinstance(file, str | PathLike) else file.read())

    def to_bytes(self) -> bytes:
        return self._bytes

    @property
    def _model(self) -> Any:
        if self._loaded is None:
            raise RuntimeError("This processor has no model. Load one from a file or from bytes.")
        return self._loaded

    def __len__(self) -> int:
        return int(self._model.get_piece_size())

    @property
    def unk_id(self) -> int:
        return int(self._model.unk_id())

    @property
    def bos_id(self) -> int:
        """-1 when the model has none, as for `eos_id` and `pad_id`."""
        return int(self._model.bos_id())

    @property
    def eos_id(self) -> int:
        return int(self._model.eos_id())

    @property
    def pad_id(self) -> int:
        return int(self._model.pad_id())

    def encode(self, text: str) -> tuple[list[int], list[str]]:
        pieces = self.encode_as_pieces(text)
        return [self.piece_to_id(piece) for piece in pieces], pieces

    def encode_as_ids(self, text: str) -> list[int]:
        return list(self._model.encode(text, out_type=int))

    def encode_as_pieces(self, text: str) -> list[str]:
        """An unknown piece is returned as its original text, not as `<unk>`."""
        return list(self._model.encode(text, out_type=str))

    def decode_ids(self, ids: Iterable[int]) -> str:
        return str(self._model.decode([self._checked(number) for number in ids]))

    def decode_pieces(self, pieces: Iterable[str]) -> str:
        listed = list(pieces)
        if isinstance(pieces, str) or not all(isinstance(piece, str) for piece in listed):
            raise TypeError("Pieces must be a list of strings. For ids, use decode_ids.")
        return str(self._model.decode(listed))

    def piece_to_id(self, piece: str) -> int:
        """Returns `unk_id` for a piece that is not in the model."""
        return int(self._model.piece_to_id(piece))

    def id_to_piece(self, number: int) -> str:
        return str(self._model.id_to_piece(self._checked(number)))

    def _checked(self, number: int) -> int:
        if not 0 <= number < len(self):
            raise ValueError(f"There is no id {number}. Ids run from 0 to {len(self) - 1}.")
        return int(number)
