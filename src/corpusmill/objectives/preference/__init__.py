"""Learning from pairs of a chosen and a rejected answer."""

from corpusmill.objectives.preference.objective import Preference

__all__ = ["Preference"]
