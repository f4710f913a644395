"""`predict`: a line in, a line out."""

import json
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from corpusmill.api.trained_model import find_export
from corpusmill.cli.tables import as_text
from corpusmill.cli.terminal import print_json, printable, say
from corpusmill.inference.inputs import InputShape
from corpusmill.inference.predictor import Predictor
from corpusmill.report.content import first_few
from corpusmill.utils.errors import InputError

_LINES_AT_ONCE = 512


def answer_lines(model: str, file: Path | None, corpus: str | None, as_json: bool) -> None:
    predictor = Predictor(find_export(model))
    corpus = predictor.corpus_for(corpus)
    typed = file is None and sys.stdin.isatty()
    if typed:
        say("Type a text and press Enter. Ctrl-D ends.")
    try:
        stream = file.open("rb") if file else sys.stdin.buffer
    except OSError as error:
        hint = f"To give a text itself, pipe it in: echo TEXT | corpusmill predict {model}"
        raise InputError.at(
            file, None, f"Cannot read this file: {error.strerror}. {hint}"
        ) from error
    with stream:
        inputs = _inputs(stream, file, predictor.shape)
        while some := list(islice(inputs, 1 if typed else _LINES_AT_ONCE)):
            answers = iter(predictor.predict((given for _, given in some if given), corpus))
            truncated = []
            for number, given in some:
                answer = next(answers) if given else {"prediction": None}
                if answer.get("truncated"):
                    truncated.append(str(number))
                if as_json:
                    print_json(given | answer)
                else:
                    predicted = as_text(answer["prediction"]) if given else ""
                    print(printable(predicted).replace("\n", "\\n"))
            sys.stdout.flush()
            if truncated and not as_json:
                lines = f"line{'s' if truncated[1:] else ''} {first_few(truncated)}"
                say(f"Truncated: {lines}. --json marks each one.", "Warning: ", "bold yellow")


def _inputs(
    stream: BinaryIO, file: Path | None, shape: InputShape
) -> Iterator[tuple[int, dict[str, Any]]]:
    """A line is one text, the texts of a pair with a tab between, or in a .jsonl file an object.

    Each comes with its number. A blank line of text gives an empty record, so that the answers
    stay in line with the file.
    """
    roles, is_json = shape.usual, file and file.suffix.lower() == ".jsonl"
    for number, raw in enumerate(stream, start=1):
        try:
            line = raw.decode("utf-8-sig" if number == 1 else "utf-8").rstrip("\r\n")
            if not line.strip():
                yield from () if is_json else [(number, {})]
                continue
            texts = line.split("\t", len(roles) - 1)
            given = json.loads(line) if is_json else dict(zip(roles, texts, strict=False))
        except ValueError as error:
            hint = "Save it as UTF-8." if isinstance(error, UnicodeError) else "Correct the JSON."
            raise InputError.at(file or "standard input", number, f"{error}. {hint}") from None
        try:
            yield number, shape.record(given)
        except InputError as fault:
            order = "Give them in that order with a tab between, or" if roles[1:] else "Give it"
            hint = f"{order} under the role's name in a .jsonl file."
            raise InputError.at(file or "standard input", number, f"{fault} {hint}") from None
