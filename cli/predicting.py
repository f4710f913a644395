"""The `predict` command, which prints one line for each line of input."""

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

_BATCH_LINES = 512


def predict_lines(
    model: str, file: Path | None, corpus: str | None, as_json: bool, probabilities: bool = False
) -> None:
    predictor = Predictor(find_export(model))
    if probabilities:
        predictor.add_probabilities()
        as_json = True
    corpus = predictor.corpus_for(corpus)
    interactive = file is None and sys.stdin.isatty()
    if interactive:
        say("Type a text and press Enter. Ctrl-D ends.")
    try:
        stream = file.open("rb") if file else sys.stdin.buffer
    except OSError as error:
        hint = f"To give a text itself, pipe it in: echo TEXT | corpusmill predict {model}"
        message = f"Cannot read this file: {error.strerror}. {hint}"
        raise InputError.at(file, None, message) from error
    with stream:
        inputs = _inputs(stream, file, predictor.shape)
        while batch := list(islice(inputs, 1 if interactive else _BATCH_LINES)):
            answers = iter(predictor.predict((record for _, record in batch if record), corpus))
            truncated, abstained = [], []
            for number, record in batch:
                answer = next(answers) if record else {"prediction": None}
                if answer.get("truncated"):
                    truncated.append(str(number))
                if as_json:
                    print_json(record | answer)
                elif answer.get("abstain"):
                    abstained.append(str(number))
                    print()
                else:
                    predicted = as_text(answer["prediction"]) if record else ""
                    print(printable(predicted).replace("\n", "\\n"))
            sys.stdout.flush()
            if truncated and not as_json:
                lines = _lines(truncated)
                say(f"Truncated: {lines}. --json marks each one.", "Warning: ", "bold yellow")
            if abstained:
                say(f"Too unsure to answer: {_lines(abstained)}. --json has the best guess.")


def _lines(numbers: list[str]) -> str:
    return f"line{'s' if numbers[1:] else ''} {first_few(numbers)}"


def _inputs(
    stream: BinaryIO, file: Path | None, shape: InputShape
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield (line number, record). A line is a text, tab-separated texts, or in .jsonl an object.

    A blank line of text gives an empty record, so that the output stays aligned with the input.
    """
    roles, is_json = shape.usual, file and file.suffix.lower() == ".jsonl"
    for number, raw in enumerate(stream, start=1):
        try:
            line = raw.decode("utf-8-sig" if number == 1 else "utf-8").rstrip("\r\n")
            if not line.strip():
                if not is_json:
                    yield number, {}
                continue
            texts = line.split("\t", len(roles) - 1)
            record = json.loads(line) if is_json else dict(zip(roles, texts, strict=False))
        except ValueError as error:
            hint = "Save it as UTF-8." if isinstance(error, UnicodeError) else "Correct the JSON."
            raise InputError.at(file or "standard input", number, f"{error}. {hint}") from None
        try:
            yield number, shape.record(record)
        except InputError as error:
            order = "Give them in that order with a tab between, or" if roles[1:] else "Give it"
            hint = f"{order} under the role's name in a .jsonl file."
            raise InputError.at(file or "standard input", number, f"{error} {hint}") from None
