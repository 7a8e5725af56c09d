"""The base of the pydantic models that validate input, and the schema that describes a model."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

from kubeloop.api import Json

# Pairs of a field and what is wrong with it. The field "" is the checked value itself.
Faults = Iterable[tuple[str, str]]


class Model(BaseModel):
    """Types are strict, and a null field counts as absent, as it does for the API server."""

    model_config = ConfigDict(strict=True, hide_input_in_errors=True, defer_build=True)

    @classmethod
    def ignores(cls, name: str, given: Json) -> bool:
        """Whether to treat this field of the raw input as absent, and so leave it unchecked."""
        return False

    @model_validator(mode="before")
    @classmethod
    def _drop_absent(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        known = cls.model_fields
        return {
            str(name): value
            for name, value in given.items()
            if name not in known or not (value is None or cls.ignores(name, given))
        }


def validator(find: Callable[[Any], Faults]) -> Callable[[Any], Any]:
    """A pydantic validator that refuses a value if `find` gives any faults for it."""

    def validate(value: Any) -> Any:
        if faults := list(find(value)):
            raise PydanticCustomError("faults", "breaks a rule", {"faults": faults})
        return value

    return validate


def rule(find: Callable[[Any], Faults]) -> Any:
    """Marks a model's method as a check between fields, which runs once each field is valid."""
    return model_validator(mode="after")(validator(find))


def constrained(message: str, **limits: Any) -> Any:
    """A field with a message of its own for a value outside `limits`. `{}` quotes the value."""
    return Field(json_schema_extra={"if_invalid": message}, **limits)


@cache
def schema_of(model: type[Model]) -> Json:
    """The model's JSON schema, with references inlined and each union cut to its first type."""
    root = model.model_json_schema()

    def inline(node: Json) -> Json:
        node = {**node.get("anyOf", [{}])[0], **node}
        if "$ref" in node:
            node = {**root["$defs"][node["$ref"].rpartition("/")[2]], **node}
        if "items" in node:
            node["items"] = inline(node["items"])
        if "properties" in node:
            node["properties"] = {name: inline(each) for name, each in node["properties"].items()}
        return node

    return inline(root)
