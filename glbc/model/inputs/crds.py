"""Rewrites the schema of `spec` in each CRD of a directory from its model. See `make crds`."""

import sys
import textwrap
from pathlib import Path

import yaml

from glbc.model.inputs.load_balancer_config import LoadBalancerSpec
from glbc.model.inputs.schema import Model, schema_of
from glbc.model.inputs.specs import BackendSpec, FrontendSpec
from kubeloop.api import Json

MODELS: Json = {
    "backendconfigs.yaml": BackendSpec,
    "frontendconfigs.yaml": FrontendSpec,
    "loadbalancerconfigs.yaml": LoadBalancerSpec,
}
_INDENT = " " * 12
_BEGIN = f"{_INDENT}# `make crds` generates what follows from the model in glbc/model/inputs.\n"
_END = f"{_INDENT}# End of the generated part.\n"
# `default` is left out, because the API server would write it into users' objects.
_KEYWORDS = ("description", "type", "enum", "pattern", "minimum", "maximum", "maxItems", "required")


def regenerated(crd: str, model: type[Model]) -> str:
    # Every misspelt field of a LoadBalancerConfig is kept, since any may narrow who can join.
    spec = {"spec": _structural(schema_of(model), 0, whole=model is LoadBalancerSpec)}
    text = yaml.safe_dump(spec, sort_keys=False, default_flow_style=None, width=88)
    head, tail = crd[: crd.index(_BEGIN)], crd[crd.index(_END) :]
    return head + _BEGIN + textwrap.indent(text, _INDENT) + tail


def _structural(node: Json, depth: int, whole: bool) -> Json:
    schema = {key: node[key] for key in (*_KEYWORDS, "x-kubernetes-validations") if key in node}
    if schema.get("maximum") == 2**63 - 1:  # The API server keeps bounds as floats.
        del schema["maximum"]
        schema["format"] = "int64"
    if "items" in node:
        schema["items"] = _structural(node["items"], depth + 1, whole)
    if "additionalProperties" in node:
        schema["additionalProperties"] = _structural(node["additionalProperties"], depth + 1, whole)
    if fields := node.get("properties"):
        if depth < 2 or whole:  # `spec` and its sections
            schema["x-kubernetes-preserve-unknown-fields"] = True
        schema["properties"] = {
            name: _structural(each, depth + 1, whole) for name, each in fields.items()
        }
    return schema


if __name__ == "__main__":
    for name, model in MODELS.items():
        path = Path(sys.argv[1], name)
        path.write_text(regenerated(path.read_text(), model))
