"""What the program of a model that calls tools has more: its tools, and a reader of its calls."""

import json
import re
from pathlib import Path
from pprint import pformat

from corpusmill.inference.export_config import ExportConfig
from corpusmill.models.pretrained import load_tokenizer
from corpusmill.tokenizer.tool_template import ToolTemplate

_DEFINITIONS = '''

# Each is {{"type": "function", "function": {{"name": ..., "parameters": ...}}}}.
TOOLS = {tools}
CALL_START, CALL_END = re.compile({start!r}), {end!r}


def with_calls(output):
    """Takes the calls out of the text. If one does not parse, all of the text stays."""
    reasoning = re.match(r"(?s)<(think\\w*|thought|reasoning|seed:think)>.*?</\\1>", output)
    cut = reasoning.end() if reasoning else 0
    said, calls, rest = [output[:cut]], [], output[cut:]
    try:
        while start := CALL_START.search(rest):
            said.append(rest[: start.start()])
            rest = rest[start.end() :].lstrip()
            value, end = json.JSONDecoder().raw_decode(rest)
            for call in value if isinstance(value, list) else [value]:
                arguments = {{**call["arguments" if "arguments" in call else "parameters"]}}
                function = {{"name": call["name"], "arguments": arguments}}
                calls.append({{"type": "function", "function": function}})
            rest = rest[end:].lstrip()
            if not CALL_END.startswith(rest[: len(CALL_END)]):
                raise ValueError("Other text follows the call's JSON.")
            rest = rest[len(CALL_END) :]
    except (ValueError, KeyError, TypeError):
        return {{"prediction": output, "tool_calls": [], "malformed_call": True}}
    text = "".join(part for part in [*said, rest] if part.strip(",; \\n")).strip()
    return {{"prediction": text if calls else output, "tool_calls": calls}}
'''
_BEFORE_BARE_CALL = r'(?=\{\s*"name"\s*:\s*"[^"]*"\s*,\s*"(arguments|parameters)")'


def calls_tools(config: ExportConfig) -> bool:
    return bool(config.task_config.get("tool_calls"))


def tool_definitions(folder: Path, config: ExportConfig) -> str:
    """Defines `TOOLS`, which are the recipe's, and the function `with_calls`."""
    opening, closing = ToolTemplate(load_tokenizer(folder)).format
    tools = json.loads(config.task_config.get("tools") or "[]")
    return _DEFINITIONS.format(
        tools=pformat(tools, width=92, sort_dicts=False).replace("\n", "\n" + " " * 8),
        start=re.escape(opening) or _BEFORE_BARE_CALL,
        end=closing,
    )
