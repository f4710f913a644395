"""Checking a call's arguments against the JSON Schema of its tool."""

import json
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError
from referencing import Registry
from referencing.exceptions import Unresolvable

from corpusmill.data.chat_rows import functions_in

# Datasets often have Python's names for the types.
_TYPES = {
    **{name: name for name in ("string", "integer", "number", "boolean", "array", "object")},
    **{"str": "string", "int": "integer", "float": "number", "bool": "boolean", "dict": "object"},
    **{"list": "array", "tuple": "array", "set": "array", "null": "null", "none": "null"},
}
_TYPE_NAME = re.compile(r"(\w+)(\[.*\])?(, *(optional|default).*)?")
_ONE_SCHEMA = ("items", "additionalProperties", "not", "if", "then", "else", "contains")
_SCHEMA_LISTS = ("allOf", "anyOf", "oneOf", "prefixItems")
_SCHEMAS_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")


def argument_problem(call: Mapping[str, Any], tools: str) -> str | None:
    """What is wrong with the call, if its tool is among `tools`.

    The text names arguments and quotes no value, because reports keep it without `redact`.
    """
    if (function := functions_in(tools).get(call["name"])) is None:
        return None
    validator = _validator(json.dumps(function.get("parameters", {})))
    if validator is None:
        return "its `parameters` are no valid JSON Schema, so the call cannot be checked"
    try:
        error = next(validator.iter_errors(call["arguments"]), None)
    except (Unresolvable, RecursionError):
        return "its schema has a `$ref` that it does not define, so the call cannot be checked"
    return None if error is None else _described(error)


@lru_cache(maxsize=1024)
def _validator(parameters: str) -> Draft202012Validator | None:
    schema = json.loads(parameters)
    # xLAM lists the arguments without the object around them.
    is_bare = all(isinstance(each, dict) for each in schema.values())
    if is_bare and schema.keys().isdisjoint(_SCHEMAS_BY_NAME):
        schema = {"properties": schema}
    schema = _standard(schema)
    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError:
        return None
    # Without a registry of our own, jsonschema would download what a `$ref` names.
    return Draft202012Validator(schema, registry=Registry())


def _standard(schema: Any) -> Any:
    """The schema without the dialects of datasets. A type that is not known allows any value."""
    if not isinstance(schema, dict):
        return schema
    standard = {key: value for key, value in schema.items() if key not in ("type", "$schema")}
    if types := _types(schema):
        standard["type"] = types
    if isinstance(standard.get("items"), list):  # The older way to describe a tuple.
        standard["prefixItems"] = standard.pop("items")
    if not isinstance(standard.get("required"), list):
        standard.pop("required", None)
    for key, value in standard.items():
        if key in _ONE_SCHEMA:
            standard[key] = _standard(value)
        elif key in _SCHEMA_LISTS and isinstance(value, list):
            standard[key] = list(map(_standard, value))
        elif key in _SCHEMAS_BY_NAME and isinstance(value, dict):
            standard[key] = {name: _standard(each) for name, each in value.items()}
    return standard


def _types(schema: dict[str, Any]) -> list[str]:
    given = schema.get("type", [])
    types = ["null"] if given and schema.get("nullable") else []
    for name in given if isinstance(given, list) else [given]:
        found = _TYPE_NAME.fullmatch(str(name).strip().lower())
        if not found or found[1] not in _TYPES:
            return []
        types += [_TYPES[found[1]], "null"] if found[3] else [_TYPES[found[1]]]
    return sorted(set(types))


def _described(error: ValidationError) -> str:
    steps = list(error.absolute_schema_path)
    # Only the keys that the schema names, since the others are the user's data.
    path = ".".join(str(step) for step in error.absolute_path if step in steps or type(step) is int)
    subject = f"the argument `{path}`" if path else "the arguments"
    rule: Any = error.validator_value
    given: Any = error.instance
    match error.validator:
        case "required":
            missing = next(name for name in rule if name not in given)
            return f"the argument `{'.'.join(filter(None, [path, missing]))}` is missing"
        case "type":
            return f"{subject} must be of type {' or '.join(rule)}"
        case "additionalProperties":
            return f"there is a key in {subject} that the schema does not have"
    limit = f": {rule}" if type(rule) in (int, float) else ""
    return f"{subject} must satisfy `{error.validator or 'false'}{limit}` of the schema"
