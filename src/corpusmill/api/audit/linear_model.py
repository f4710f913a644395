"""Out-of-fold probabilities from logistic regression on frozen vectors.

It is written in torch because scikit-learn would copy the vectors for each fold, and would read
them once for each class of a multi-label task.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch.nn import functional

from corpusmill.api.audit.folds import Fold
from corpusmill.utils import progress

_L2_PENALTY = 50.0
_ITERATIONS = 40
_VALUES_IN_A_CHUNK = 2**20


def standardise(vectors: np.ndarray) -> None:
    """Give each feature a mean of 0 and a deviation of 1, in place."""
    features = torch.from_numpy(vectors)
    deviation, mean = torch.std_mean(features, dim=0)
    # The floor keeps an almost constant feature from being blown up into noise.
    features.sub_(mean).div_(deviation.clamp(min=max(float(deviation.mean()) / 2, 1e-6)))


def out_of_fold_probabilities(
    vectors: np.ndarray, gold: np.ndarray, folds: Sequence[Fold], *, is_multi: bool
) -> np.ndarray:
    """`gold` and the result have a column for each class."""
    features, targets = torch.from_numpy(vectors), torch.from_numpy(gold)
    probabilities = np.zeros(gold.shape, np.float32)
    with progress.track("Cross-validating", len(folds)) as update:
        for done, fold in enumerate(folds, 1):
            weight, bias = _fit(features, targets, torch.from_numpy(fold.trained), is_multi)
            for chunk in _chunks(features, targets):
                logits = features[chunk] @ weight + bias
                found = (logits.sigmoid() if is_multi else logits.softmax(1)).numpy()
                probabilities[chunk][fold.judged[chunk]] = found[fold.judged[chunk]]
            update(done, "folds")
    return probabilities


def _fit(
    features: torch.Tensor, targets: torch.Tensor, trained: torch.Tensor, is_multi: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    count = max(int(trained.sum()), 1)
    # Starting from each class's frequency saves many iterations where classes are rare.
    frequency = (torch.count_nonzero(targets[trained], dim=0) + 0.5) / (count + 1)
    bias = (frequency.logit() if is_multi else frequency.log()).requires_grad_()
    weight = torch.zeros(features.shape[1], targets.shape[1], requires_grad=True)
    solver = torch.optim.LBFGS(
        [weight, bias], max_iter=_ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
    )

    def loss_and_gradient() -> torch.Tensor:
        solver.zero_grad()
        total = _L2_PENALTY * weight.square().sum() / count
        total.backward()
        for chunk in _chunks(features, targets):
            logits, wanted = features[chunk] @ weight + bias, targets[chunk].float()
            if is_multi:
                losses = functional.binary_cross_entropy_with_logits(
                    logits, wanted, reduction="none"
                ).sum(1)
            else:
                losses = functional.cross_entropy(logits, wanted, reduction="none")
            loss = losses[trained[chunk]].sum() / count
            loss.backward()
            total = total.detach() + loss.detach()
        return total

    solver.step(loss_and_gradient)
    return weight.detach(), bias.detach()


def _chunks(features: torch.Tensor, targets: torch.Tensor) -> Iterator[slice]:
    size = _VALUES_IN_A_CHUNK // max(features.shape[1], targets.shape[1])
    return (slice(start, start + size) for start in range(0, len(features), size))
