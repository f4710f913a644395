import pickle

import pytest

from corpusmill.tokenizer.processor import SentencePieceProcessor

TEXT = "I saw a girl with a telescope."
IDS = [8, 465, 10, 947, 41, 10, 170, 168, 110, 28, 20, 143, 4]
PIECES = ["▁I", "▁saw", "▁a", "▁girl", "▁with", "▁a", "▁t", "el", "es", "c", "o", "pe", "."]


@pytest.fixture
def path(shared_data):
    return shared_data / "fixtures" / "toy.model"


@pytest.fixture
def toy(path):
    return SentencePieceProcessor.from_file(path)


def test_every_way_in_gives_the_same_model(path, toy):
    with path.open("rb") as stream:
        streamed = SentencePieceProcessor.from_file(stream)
    named = SentencePieceProcessor.from_file(str(path))
    from_bytes = SentencePieceProcessor(path.read_bytes())
    for processor in (streamed, named, from_bytes, pickle.loads(pickle.dumps(toy))):
        assert processor.to_bytes() == path.read_bytes()
        assert processor.encode_as_ids(TEXT) == IDS


def test_size_and_special_ids(toy):
    assert (len(toy), toy.unk_id, toy.bos_id, toy.eos_id, toy.pad_id) == (1000, 0, 1, 2, -1)
    assert [toy.id_to_piece(n) for n in range(3)] == ["<unk>", "<s>", "</s>"]


def test_ids_and_pieces_both_ways(toy):
    assert toy.encode(TEXT) == (IDS, PIECES)
    assert toy.encode_as_pieces(TEXT) == PIECES
    assert toy.decode_ids(IDS) == toy.decode_pieces(PIECES) == TEXT
    assert toy.encode("") == ([], [])
    assert toy.decode_ids([]) == toy.decode_pieces([]) == ""


def test_an_unknown_piece_keeps_its_text(toy):
    pieces = ["▁T", "est", "\0", "▁", "n", "ul"]
    assert toy.encode("Test\0 nul") == ([239, 382, 0, 7, 24, 231], pieces)
    assert toy.piece_to_id("qotsa") == toy.unk_id


@pytest.mark.parametrize("number", [-1, 1000])
def test_an_id_out_of_range(toy, number):
    with pytest.raises(ValueError, match="0 to 999"):
        toy.id_to_piece(number)
    with pytest.raises(ValueError, match="0 to 999"):
        toy.decode_ids([8, number])


@pytest.mark.parametrize("pieces", ["▁I", [8, 465]])
def test_pieces_must_be_a_list_of_strings(toy, pieces):
    with pytest.raises(TypeError):
        toy.decode_pieces(pieces)


def test_a_missing_or_foreign_file(tmp_path):
    with pytest.raises(OSError, match="No such file"):
        SentencePieceProcessor.from_file(tmp_path / "absent.model")
    with pytest.raises(ValueError, match="not a SentencePiece model"):
        SentencePieceProcessor(b"plain text")


@pytest.mark.parametrize(
    "use",
    [
        len,
        lambda p: p.encode("a"),
        lambda p: p.encode_as_ids("a"),
        lambda p: p.decode_ids([]),
        lambda p: p.decode_pieces(["a"]),
        *(lambda p, role=role: getattr(p, f"{role}_id") for role in ("unk", "bos", "eos", "pad")),
    ],
)
def test_without_a_model(use):
    for empty in (SentencePieceProcessor(), SentencePieceProcessor(b"")):
        assert pickle.loads(pickle.dumps(empty)).to_bytes() == b""
        with pytest.raises(RuntimeError):
            use(empty)
