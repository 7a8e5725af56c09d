"""Validates a value against a model, and turns pydantic's errors into BadInput.

Some fields hold secrets, so a message quotes a value only if its field asks for that.
"""

from difflib import get_close_matches
from typing import TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from glbc.model.diagnostics import BadInput, quote
from glbc.model.inputs.schema import Faults, Model, schema_of
from kubeloop.api import Json

M = TypeVar("M", bound=Model)

_TYPE_NAMES = {
    str: "a string",
    int: "a number",
    float: "a decimal number",
    bool: "true or false",
    list: "a list",
    dict: "a mapping",
    type(None): "nothing",
}
_EXPECTED_TYPES = {
    "string_type": str,
    "int_type": int,
    "float_type": float,
    "bool_type": bool,
    "list_type": list,
    "dict_type": dict,
    "model_type": dict,
}


def parse(model: type[M], value: object, path: str = "") -> M:
    """The validated value. Raises BadInput for its first mistake."""
    try:
        return model.model_validate(value)
    except ValidationError as error:
        field, message = next(iter(_explain(error, model, path)))
    # Raised outside `except`, so that pydantic's error, which holds the input, is not chained.
    raise BadInput(field, message)


def faults(model: type[Model], value: object) -> list[tuple[str, str]]:
    """The field and the message of every mistake in a value."""
    try:
        model.model_validate(value)
    except ValidationError as error:
        return list(_explain(error, model, ""))
    return []


def _explain(error: ValidationError, model: type[Model], path: str) -> Faults:
    for each in error.errors():
        field, node = _locate(each, schema_of(model), path)
        for inner, message in each.get("ctx", {}).get("faults") or [("", _message(each, node))]:
            yield (f"{field}.{inner}" if inner else field).removeprefix("."), message


def _locate(error: ErrorDetails, node: Json, path: str) -> tuple[str, Json]:
    """The path of the field at fault, and its schema. An unknown field gets its parent's."""
    for step in error["loc"]:
        if "if_invalid" in node and error["type"] not in _EXPECTED_TYPES:
            break  # A bad item is reported on its list, if the list has a message of its own.
        if "properties" in node:
            path, node = f"{path}.{step}", node["properties"].get(step, node)
        elif node["type"] in ("array", "object"):
            path, node = f"{path}[{step}]", node.get("items", {})
    return path, node


def _message(error: ErrorDetails, node: Json) -> str:
    value = error["input"]
    if error["type"] == "missing":
        return str(node.get("if_missing", "is required"))
    if error["type"] == "extra_forbidden":
        name = str(error["loc"][-1])
        meant = node["renamed"].get(name) or "".join(get_close_matches(name, node["properties"], 1))
        return "is not a field" + (f"; use {meant}" if meant else "")
    if wanted := _EXPECTED_TYPES.get(error["type"]):
        remedy = ""
        if wanted is str and isinstance(value, int | float):
            remedy = "; put it in quotes"
        elif wanted is int and isinstance(value, str) and value.isdecimal():
            remedy = "; remove the quotes"
        found = _TYPE_NAMES.get(type(value), "another type")
        return f"expected {_allowed(node) or _TYPE_NAMES[wanted]}, not {found}{remedy}"
    if "if_invalid" in node:
        return str(node["if_invalid"].format(quote(value) if isinstance(value, str) else ""))
    return f"expected {_allowed(node) or 'another value'}"


def _allowed(node: Json) -> str:
    """The range or the choices that a schema allows, in words. Empty if it has neither."""
    if "minimum" not in node:
        return ", ".join(filter(None, node.get("enum", ())))
    if node["type"] == "integer":
        return f"a whole number from {node['minimum']} to {node['maximum']}"
    return f"a number from {node['minimum']:g} to {node['maximum']:g}"
