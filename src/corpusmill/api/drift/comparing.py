"""Comparing a log with the summary in a model's export."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from corpusmill.api.drift import checks
from corpusmill.api.drift.checks import Measured
from corpusmill.api.drift.clusters import new_clusters
from corpusmill.api.drift.sampling import LoggedInput, Sample, sample_log
from corpusmill.api.tables.rows import Rows
from corpusmill.evaluation.input_summary import measuring
from corpusmill.evaluation.input_summary.measuring import Outputs
from corpusmill.evaluation.input_summary.stored import MIN_HELD_OUT, InputSummary, reference_name
from corpusmill.inference.inputs import Record, table_of
from corpusmill.inference.predictor import Predictor
from corpusmill.report.content import counted
from corpusmill.utils.errors import InputError

_EXAMPLES = 5
_MOST_NOVEL = 20


class DriftDetector:
    def __init__(self, predictor: Predictor, corpus: str, name: str) -> None:
        """`predictor` runs a torch export, and `name` is what messages call it."""
        summary = InputSummary.read(predictor.export)
        if summary is None:
            raise InputError(
                f"{name} has no summary of its training inputs to compare with. If an earlier "
                "release exported it, run its recipe again and use the new version. With "
                f"`train: false`, the recipe needs {2 * MIN_HELD_OUT} validation rows."
            )
        reference = summary.references.get(reference_name(predictor.config, corpus))
        if reference is None:
            raise InputError(
                f"{name} has no training or validation rows of the corpus '{corpus}' to compare "
                f"with. Choose from: {', '.join(summary.references)}."
            )
        self._predictor, self._corpus = predictor, corpus
        self._pipe = predictor.config.pipe(corpus, predictor.export)
        self._reference, self._centres = reference, summary.centres

    def compare(self, batches: Iterable[Rows]) -> dict[str, Any]:
        """The outcome, as `--json` prints it."""
        sample, reference = sample_log(batches), self._reference
        outcome: dict[str, Any] = {
            "drifted": None,
            "reason": "",
            "rows": sample.rows,
            "inputs": len(sample.inputs),
            "sampled": not sample.is_whole,
            "reference": {"split": reference.split, "inputs": reference.inputs},
            "checks": {},
            "clusters": [],
            "most_novel": [],
            "warnings": self._warnings(),
        }
        if sample.inputs:
            outcome |= self._measure(sample.inputs)
        return outcome | {"reason": self._reason(outcome, sample)}

    def _measure(self, inputs: Sequence[LoggedInput]) -> dict[str, Any]:
        raw = [each.record for each in inputs]
        records = measuring.transformed(self._predictor, raw, self._corpus)
        log, reference, found = Measured(measuring.lengths(records)), self._reference, {}
        if reference.distance or reference.classes or reference.prediction:
            outputs = measuring.run_model(self._predictor, records, "Comparing")
            log = log._replace(answers=outputs.answers)
            if self._centres:
                distances = self._centres.distances(outputs.vectors)
                log = log._replace(distances=distances)
                found = self._novel_inputs(inputs, outputs, distances)
        results = checks.run_checks(reference, log)
        return {"drifted": checks.verdict(results), "checks": results, **found}

    def _novel_inputs(
        self, inputs: Sequence[LoggedInput], outputs: Outputs, distances: np.ndarray
    ) -> dict[str, Any]:
        assert self._centres and self._reference.distance

        def example(position: int) -> dict[str, Any]:
            file, line, record = inputs[position]
            answer = outputs.answers[position] if outputs.answers else {}
            return {
                "file": file,
                "line": line,
                "input": self._redacted(record),
                "prediction": answer.get("prediction"),
                "distance": float(distances[position]),
            }

        limit = self._reference.distance.cuts[checks.NOVEL_PERCENTILE].value
        novel = np.flatnonzero(distances > limit)
        directions = self._centres.directions_of(outputs.vectors[novel])
        clusters = [
            {
                "inputs": len(members),
                "fraction": len(members) / len(inputs),
                "examples": list(map(example, novel[members[:_EXAMPLES]])),
            }
            for members in new_clusters(directions, len(inputs))
        ]
        furthest = novel[np.argsort(-distances[novel], kind="stable")[:_MOST_NOVEL]]
        return {"clusters": clusters, "most_novel": list(map(example, furthest))}

    def _redacted(self, record: Record) -> Record:
        """The output often ends up in a scheduler's log, so the model's `redact` applies to it."""
        roles = list(record)
        shown: Record = self._pipe.redact(table_of([record], roles)).select(roles).to_pylist()[0]
        return shown

    def _warnings(self) -> list[str]:
        if self._reference.split == "valid":
            return []
        return [
            f"Only lengths were compared, because the model had fewer than {MIN_HELD_OUT} "
            "validation inputs. Raise `holdout.valid`, or give the recipe `valid` rows."
        ]

    def _reason(self, outcome: dict[str, Any], sample: Sample) -> str:
        if len(sample.inputs) < checks.MIN_INPUTS:
            has = counted(len(sample.inputs), "distinct input")
            return f"Cannot tell: the log has {has}, and a verdict needs {checks.MIN_INPUTS}."
        if outcome["drifted"] is None:
            return f"Cannot tell: the model trained on fewer than {MIN_HELD_OUT} distinct inputs."
        if drifted := [name for name, check in outcome["checks"].items() if check["drifted"]]:
            return f"Drifted: {', '.join(drifted)}."
        return f"No drift found in {', '.join(outcome['checks'])}."
