"""What a user can do after a rejection, where there is an obvious next step."""

from corpusmill.evaluation.gate import Fault

_MORE_TEST_ROWS = "Add rows, raise `holdout.test`, or give a corpus `test` files with new rows."
_ADVICE = {
    Fault.NO_TEST_ROWS: _MORE_TEST_ROWS,
    Fault.NO_UNSEEN_ROWS: "Give a corpus `test` files with new rows.",
    Fault.TOO_FEW_ROWS: _MORE_TEST_ROWS,
    Fault.NO_SCORE: (
        "If the loss curve diverged, lower `train.learning_rate`. If the metric is your own, "
        "check where it returns NaN."
    ),
    Fault.NEVER_ANSWERS: "Lower `evaluate.abstain.precision`, or add validation rows.",
    Fault.ANSWERS_FEWER: (
        "Add validation rows, which allow a lower threshold. To put it live anyway, run "
        "`{promote}`."
    ),
    Fault.BELOW_TRIVIAL: (
        "Check the worst predictions for wrong labels, and add rows or train for longer."
    ),
    Fault.BELOW_BASELINE: (
        "Train for longer or from a stronger `model`. To accept a model that may be no better "
        "than the baseline, remove `promote.beat_baseline`."
    ),
    Fault.LOW_RECALL: "Add training rows of those classes, or merge them in `labels.map`.",
    Fault.MUST_PASS: (
        "Add training rows that resemble the failed ones, or correct those in the must-pass file."
    ),
    Fault.NO_GAIN: (
        "If a model that is no worse should go live, set `promote.min_gain` below 0. To put this "
        "one live anyway, run `{promote}`."
    ),
    Fault.MAY_BE_WORSE: (
        "Raise `holdout.test` to narrow the comparison, or lower `promote.min_gain` to allow that "
        "loss. To put this one live anyway, run `{promote}`."
    ),
    Fault.WORSE_SETTINGS: "To accept that loss, lower `promote.min_gain` or run `{promote}`.",
}


def advice_for(fault: Fault | None, promote_command: str = "") -> str:
    """Empty where there is no obvious step, or where the verdict's reason names it."""
    return _ADVICE.get(fault, "").format(promote=promote_command) if fault else ""
