"""The chat template that a model gets: its base's, with what must not vary written into it.

Everything is done in Jinja, so that transformers and vLLM render an export's prompts as we do.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from corpusmill.tokenizer.tokenized import surrounding_ids
from corpusmill.utils.errors import InputError, suggest

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_PLAIN_TEMPLATE = (
    r"{% for message in messages %}"
    r"{{ message.role | capitalize ~ ':\n' ~ message.content }}"
    r"{{ (eos_token if message.role == 'assistant' else '') ~ '\n' }}"
    r"{% endfor %}"
    r"{{ 'Assistant:\n' if add_generation_prompt else '' }}"
)
# A fixed date keeps prompts reproducible. This one is the default of Llama 3's templates.
_FIXED_TIME = {
    **{"%F": "2024-07-26", "%Y": "2024", "%y": "24", "%m": "07", "%-m": "7", "%j": "208"},
    **{"%d": "26", "%-d": "26", "%e": "26", "%B": "July", "%b": "Jul", "%A": "Friday", "%a": "Fri"},
    **{"%T": "12:00:00", "%H": "12", "%I": "12", "%M": "00", "%S": "00", "%p": "PM"},
    **{"%Z": "", "%z": ""},
}
# This macro shadows transformers' `strftime_now`, wherever the template is rendered.
_FIXED_CLOCK = (
    "{% macro strftime_now(format) %}{{ format"
    + "".join(f" | replace('{code}', '{value}')" for code, value in _FIXED_TIME.items())
    + " }}{% endmacro %}\n"
)
_OWN_VARIABLES = ("messages", "tools", "add_generation_prompt", "raise_exception", "strftime_now")


def chat_template(tokenizer: PreTrainedTokenizerBase, *, for_tools: bool = False) -> str:
    """The tokenizer's own template with a fixed date, or else a plain default."""
    if tokenizer.chat_template:
        # Some tokenizers have a second template, which transformers takes if it is given tools.
        own = tokenizer.get_chat_template(tools=[] if for_tools else None)
        return _with_fixed_date(str(own))
    adds_bos = tokenizer.bos_token_id in surrounding_ids(tokenizer)[0]
    return "{{ bos_token }}" + _PLAIN_TEMPLATE if adds_bos else _PLAIN_TEMPLATE


def set_chat_template(
    tokenizer: PreTrainedTokenizerBase, arguments: Mapping[str, Any] | None = None
) -> None:
    """Store the template that training uses in the tokenizer, so that it is exported too."""
    arguments = arguments or {}
    if isinstance(named := tokenizer.chat_template, dict):
        tokenizer.chat_template = {
            name: _with_arguments(_with_fixed_date(text), arguments) for name, text in named.items()
        }
    else:
        tokenizer.chat_template = _with_arguments(chat_template(tokenizer), arguments)


def check_arguments(tokenizer: PreTrainedTokenizerBase, arguments: Mapping[str, Any]) -> None:
    """Raise InputError for an argument that the template would ignore."""
    from jinja2 import Environment

    if not arguments:
        return
    templates = (chat_template(tokenizer, for_tools=each) for each in (False, True))
    tokens = (token for template in templates for token in Environment().lex(template))
    names = {value for _, kind, value in tokens if kind == "name"}
    for name in arguments:
        if name in _OWN_VARIABLES:
            raise InputError(f"model.template_arguments: corpusmill sets `{name}`. Remove it.")
        if name not in names:
            similar = [each for each in sorted(names) if "_" in each and each not in _OWN_VARIABLES]
            hint = suggest(name, similar) if similar else "Remove it."
            raise InputError(
                f"model.template_arguments: The chat template has no variable `{name}`. {hint}"
            )


def _with_fixed_date(template: str) -> str:
    reads_clock = "strftime_now" in template and _FIXED_CLOCK not in template
    return _FIXED_CLOCK + template if reads_clock else template


def _with_arguments(template: str, arguments: Mapping[str, Any]) -> str:
    """Each argument becomes a default, in place of any that an earlier export gave it."""
    lines = []
    for name, value in sorted(arguments.items()):
        start, end = f"{{% set {name} = {name} if {name} is defined else ", " %}{# argument #}\n"
        template = re.sub(f"{re.escape(start)}.*{re.escape(end)}", "", template)
        lines.append(start + _literal(value) + end)
    return "".join(lines) + template


def _literal(value: Any) -> str:
    """A JSON value in Jinja's syntax. A text stays text, whatever braces it holds."""
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, dict):
        items = (f"{_literal(key)}: {_literal(each)}" for key, each in value.items())
        return f"{{{', '.join(items)}}}"
    return "none" if value is None else json.dumps(value, ensure_ascii=False)
