"""`predict` on lines: it prints one line for each line of input."""

import sys
from itertools import islice

from corpusmill.api.tables.cells import json_text
from corpusmill.api.trained_model import locate_export
from corpusmill.cli.input_lines import Lines, read_lines
from corpusmill.cli.tables import as_text
from corpusmill.cli.terminal import print_json, printable, say
from corpusmill.inference.predictor import Predictor
from corpusmill.report.content import first_few

_BATCH_LINES = 512


def predict_lines(
    model: str,
    lines: Lines,
    corpus: str | None,
    as_json: bool,
    probabilities: bool = False,
    runtime: str | None = None,
    input_type: str | None = None,
) -> None:
    folder, version = locate_export(model, runtime)
    predictor = Predictor(folder, version=version)
    predictor.set_input_type(input_type)
    if probabilities:
        predictor.add_probabilities()
    print_answers(predictor, lines, predictor.corpus_for(corpus), as_json or probabilities)


def print_answers(predictor: Predictor, lines: Lines, corpus: str, as_json: bool) -> None:
    interactive = lines is None and sys.stdin.isatty()
    if interactive:
        say("Type a text and press Enter. Ctrl-D ends.")
    inputs = read_lines(lines, predictor.shape)
    while batch := list(islice(inputs, 1 if interactive else _BATCH_LINES)):
        answers = iter(predictor.predict((line.record for line in batch if line.record), corpus))
        truncated, abstained = [], []
        for line in batch:
            answer = next(answers) if line.record else {"prediction": None}
            if answer.get("truncated"):
                truncated.append(str(line.number))
            if as_json:
                print_json(predictor.shape.with_input(answer, line.record, line.given))
            elif answer.get("abstain"):
                abstained.append(str(line.number))
                print()
            elif answer.get("tool_calls"):
                print(json_text({key: answer[key] for key in ("prediction", "tool_calls")}))
            else:
                predicted = as_text(answer["prediction"]) if line.record else ""
                print(printable(predicted).replace("\n", "\\n"))
        sys.stdout.flush()
        if truncated and not as_json:
            say(
                f"Truncated: {_lines(truncated)}. --json marks each one.",
                "Warning: ",
                "bold yellow",
            )
        if abstained:
            say(f"Too unsure to answer: {_lines(abstained)}. --json has the best guess.")
    if not as_json:
        say_origin(predictor)


def say_origin(predictor: Predictor) -> None:
    if origin := predictor.origin:
        say(
            f"The vectors are from {origin['model_version']}, on {origin['runtime']}. They cannot "
            "be compared with those of another version."
        )


def _lines(numbers: list[str]) -> str:
    return f"line{'s' if numbers[1:] else ''} {first_few(numbers)}"
