"""The token-detection task."""

from corpusmill.objectives.token_detection.objective import TokenDetection

__all__ = ["TokenDetection"]
