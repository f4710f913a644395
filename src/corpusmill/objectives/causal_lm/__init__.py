"""Causal language models: plain text, instructions and chats."""

from corpusmill.objectives.causal_lm.objective import CausalLM

__all__ = ["CausalLM"]
