"""Finding the targets that a tokenizer changes without any unknown token to show for it."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

from transformers import PreTrainedTokenizerBase

from corpusmill.tokenizer.encoding import language_codes

_CHARACTERS_SHOWN = 20


def measure_changes(
    tokenizer: PreTrainedTokenizerBase, texts: Sequence[str], side: str
) -> dict[str, Any]:
    """How many texts lose characters between encoding and decoding, and the commonest of those.

    Unknown tokens have a measure of their own. White space around a text or around a special
    token does not count, and neither does the composition of accents.
    """
    specials = sorted(tokenizer.get_added_vocab(), key=len, reverse=True)
    at_specials = re.compile("|".join(re.escape(t) for t in specials if t.strip()) or "(?!)")
    texts = [" ".join(filter(None, map(str.strip, at_specials.split(text)))) for text in texts]
    # Marian splits each side with a model of its own.
    as_target = side == "target" and not language_codes(tokenizer)
    given: dict[str, Any] = {"text_target" if as_target else "text": texts}
    rows = tokenizer(**given, add_special_tokens=False, verbose=False)["input_ids"]
    changed = respaced = 0
    lost: Counter[str] = Counter()
    for text, row in zip(texts, rows, strict=True):
        if tokenizer.unk_token_id in row:
            continue
        decoded = str(tokenizer.decode(row, clean_up_tokenization_spaces=False))
        before, after = (Counter(unicodedata.normalize("NFC", t)) for t in (text, decoded))
        missing = before - after
        changed += bool(missing)
        respaced += bool(missing) and all(unicodedata.category(c) == "Zs" for c in missing)
        lost.update(missing.keys())
    return {
        "rows_changed": changed,
        "rows_respaced": respaced,
        "lost_characters": [character for character, _ in lost.most_common(_CHARACTERS_SHOWN)],
    }
