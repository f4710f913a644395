"""Files that could be read, but only as something that they are not."""

import shlex
from collections.abc import Sequence

from corpusmill.corpora.columns import RATED_ANSWERS
from corpusmill.corpora.sources import DataSource
from corpusmill.starter.annotation_tools import is_doccano
from corpusmill.starter.layouts import LAYOUTS, PREFER
from corpusmill.starter.matching import Reading, readings
from corpusmill.starter.sampling import Sample, sample_of
from corpusmill.utils.errors import InputError

_PROMPTS = {"prompt", "conversations", "messages", "instruction", "question"}


def refuse_preferences(sample: Sample, task: str | None, file: object) -> None:
    """Pairs are for `preference` alone, and need a prompt. Rated single answers suit no task."""
    roots = {name.partition(".")[0] for name in sample.names}
    if {"chosen", "rejected"} <= roots:
        prompt = min(roots & _PROMPTS, default=None)
        if not any(readings(each, sample.columns) for each in LAYOUTS if each.task == PREFER):
            problem = "these are preferences (`chosen` and `rejected`), but they have no prompt."
            cure = "Put it into a column `prompt`, and keep only the answers in the other two."
        elif task not in (None, PREFER):
            problem = "these are preferences (`chosen` and `rejected`), for `--task preference`."
            roles = f"source={prompt} --column target=chosen" if prompt else "messages=chosen"
            cure = f"To learn the chosen answers alone, add `--task causal-lm --column {roles}`."
        else:
            return
        raise InputError.at(file, None, f"{problem} {cure}")
    has_answers = "completion" in roots or any(column.has_dialogues for column in sample.columns)
    if has_answers and any(
        column.name == "label" and column.has_flags for column in sample.columns
    ):
        cure = (
            "Pair them as `chosen` and `rejected`, keep only the good rows and remove `label`, "
            "or give `--task` and `--column`."
        )
        raise InputError.at(file, None, f"{RATED_ANSWERS} {cure}")


def refuse_rejected_examples(reading: Reading, sample: Sample, file: object) -> None:
    """Only the reader of spans leaves out what Prodigy's user turned down."""
    if "spans" in reading.roles:
        return
    for column in set(sample.columns) - reading.used:
        if column.has_verdicts and set(column.distinct) - {"accept"}:
            problem = (
                "`answer` marks some examples as rejected or ignored, and they would be learnt."
            )
            raise InputError.at(file, None, f"{problem} Keep only the rows that have `accept`.")


def refuse_annotators(sources: Sequence[DataSource], sample: Sample, file: object) -> None:
    """Each annotator's file has every text, and no labels where another one did the work."""
    if len(sources) < 2 or not is_doccano(sample.names):
        return
    ids = [
        {value for column in each.columns if column.name == "id" for value in column.items}
        for each in (sample, sample_of(sources[1:], sample.options))
    ]
    if ids[0] & ids[1]:
        commands = "".join(f"\n  corpusmill init {shlex.quote(each.name)}" for each in sources[:12])
        problem = "this doccano export has the same texts in a file for each user. Name one:"
        raise InputError.at(file, None, problem + commands)
