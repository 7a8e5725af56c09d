"""Stands in for the API server's validation, for the fields that the translation reads.

No message quotes a value that might be a secret: only names, hosts and paths are quoted.
"""

import base64
import ipaddress
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from glbc.model.diagnostics import quote
from kubeloop.api import Json

Faults = Iterator[tuple[str, str]]  # the field, and what is wrong with it
Shape = Callable[[Any, str], Faults]

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_DOMAIN = rf"{_LABEL}(\.{_LABEL})*"
_TYPES = {
    str: "a string",
    int: "a number",
    float: "a decimal number",
    bool: "true or false",
    list: "a list",
    dict: "a mapping",
}
_RENAMED = {
    "backend": "defaultBackend",
    "serviceName": "service.name",
    "servicePort": "service.port",
}


def _expect(kind: type, inside: Shape = lambda *_: iter(())) -> Shape:
    def check(value: Any, field: str) -> Faults:
        if type(value) is kind:
            yield from inside(value, field)
            return
        remedy = ""
        if kind is str and isinstance(value, int | float):
            remedy = "; put it in quotes"
        elif kind is int and isinstance(value, str) and value.isdecimal():
            remedy = "; remove the quotes"
        found = _TYPES.get(type(value), "nothing" if value is None else "another type")
        yield field, f"expected {_TYPES[kind]}, not {found}{remedy}"

    return check


def _where(kind: type, fault: Callable[[Any], str]) -> Shape:
    return _expect(kind, lambda value, field: ((field, why) for why in [fault(value)] if why))


def _list(item: Shape) -> Shape:
    def check(values: list[Any], field: str) -> Faults:
        for position, value in enumerate(values):
            yield from item(value, f"{field}[{position}]")

    return _expect(list, check)


def _map(item: Shape) -> Shape:
    def check(values: Json, field: str) -> Faults:
        for name, value in values.items():
            yield from item(value, f"{field}[{name}]")

    return _expect(dict, check)


@dataclass(frozen=True)
class _Record:
    members: Mapping[str, Shape]
    required: tuple[str, ...] = ()
    closed: bool = False  # it lists every member that the API knows
    rule: Shape = lambda *_: iter(())  # between members, once each is right by itself

    def __call__(self, value: Any, field: str) -> Faults:
        faults = list(_expect(dict, self._members)(value, field))
        yield from faults or self.rule(value, field)

    def _members(self, value: Json, field: str) -> Faults:
        prefix = f"{field}." if field else ""
        for name, shape in self.members.items():
            if name in self.required and value.get(name) in (None, "", []):
                yield prefix + name, "is required"
            elif value.get(name) is not None:
                yield from shape(value[name], prefix + name)
        for name in value if self.closed else ():
            if name not in self.members:
                meant = _RENAMED.get(name) or "".join(get_close_matches(str(name), self.members, 1))
                yield f"{prefix}{name}", "is not a field" + (f"; use {meant}" if meant else "")


def _named(pattern: str, longest: int, form: str) -> Shape:
    def fault(name: str) -> str:
        fits = not name or (len(name) <= longest and re.fullmatch(pattern, name))
        return "" if fits else f"{quote(name)} is not {form} (up to {longest} characters)"

    return _where(str, fault)


def _one_of(*choices: str) -> Shape:
    return _where(str, lambda text: "" if text in choices else f"expected {', '.join(choices)}")


_STRING = _expect(str)
_STRINGS = _map(_STRING)
_NAME = _named(_DOMAIN, 253, "a name of lower-case letters, digits, dashes and dots")
_SHORT_NAME = _named(_LABEL, 63, "a name of lower-case letters, digits and dashes")
_DNS_NAME = _named(rf"(\*\.)?{_DOMAIN}", 253, "a lower-case host like a.example or *.example")
_PORT = _where(int, lambda number: "" if 0 < number < 65536 else "expected 1 to 65535")
_OPTIONAL_PORT = _where(int, lambda number: "" if 0 <= number < 65536 else "expected 1 to 65535")


def _port_or_name(value: Any, field: str) -> Faults:
    named = isinstance(value, str) and not value.isdecimal()
    return (_SHORT_NAME if named else _OPTIONAL_PORT)(value, field)


def _host(value: Any, field: str) -> Faults:
    try:
        ipaddress.ip_address(str(value))
    except ValueError:
        yield from _DNS_NAME(value, field)
    else:
        yield field, "must be a DNS name, not an IP address; leave it out to match any host"


def _base64(text: str) -> str:
    try:
        base64.b64decode(re.sub("[\r\n]", "", text), validate=True)
    except ValueError:
        return "is not base64; encode it, or move it to stringData"
    return ""


def _either(first: str, second: str, or_both: bool = False) -> Shape:
    def check(value: Json, field: str) -> Faults:
        given = bool(value.get(first)) + bool(value.get(second))
        if given == 0 or (given == 2 and not or_both):
            yield field, f"set {first} or {second}" + (", not both" if given else "")

    return check


def _path_rule(entry: Json, field: str) -> Faults:
    path, strict = entry.get("path") or "", entry["pathType"] != "ImplementationSpecific"
    if (path or strict) and not path.startswith("/"):
        yield f"{field}.path", f"{quote(path)} must start with /"
    elif strict and re.search(r"//|/\.\.?(/|$)|%2[fF]", path):
        yield f"{field}.path", f"{quote(path)} must not hold //, /./, /../ or %2F"


def _service_rule(spec: Json, field: str) -> Faults:
    ports = spec.get("ports") or []
    if not ports and spec.get("type") != "ExternalName" and spec.get("clusterIP") != "None":
        yield f"{field}.ports", "is required"
    names = Counter(port.get("name") or "" for port in ports)
    numbers = Counter((port["port"], port.get("protocol") or "TCP") for port in ports)
    if len(ports) > 1 and ("" in names or len(names) < len(ports)):
        yield f"{field}.ports", "each of several ports needs a name of its own"
    if len(numbers) < len(ports):
        yield f"{field}.ports", "two ports have the same number"
    for position, port in enumerate(ports):
        if port.get("nodePort") and spec.get("type") not in ("NodePort", "LoadBalancer"):
            yield f"{field}.ports[{position}].nodePort", "needs type NodePort or LoadBalancer"


def _object(*required: str, name: Shape = _NAME, **members: Shape) -> Shape:
    metadata = {"name": name, "namespace": _SHORT_NAME, "labels": _STRINGS, "annotations": _STRINGS}
    known = _Record(metadata | {"finalizers": _list(_STRING)}, ("name",))
    return _Record({"metadata": known} | members, ("metadata", *required))


_BACKEND_PORT = _Record(
    {"name": _SHORT_NAME, "number": _PORT}, closed=True, rule=_either("number", "name")
)
_BACKEND = _Record(
    {
        "service": _Record({"name": _SHORT_NAME, "port": _BACKEND_PORT}, ("name", "port"), True),
        "resource": _expect(dict),
    },
    closed=True,
    rule=_either("service", "resource"),
)
_PATH_TYPE = _one_of("Exact", "Prefix", "ImplementationSpecific")
_PATH = _Record(
    {"path": _STRING, "pathType": _PATH_TYPE, "backend": _BACKEND},
    ("pathType", "backend"),
    closed=True,
    rule=_path_rule,
)
_HTTP = _Record({"paths": _list(_PATH)}, ("paths",), closed=True)
INGRESS = _object(
    "spec",
    spec=_Record(
        {
            "ingressClassName": _NAME,
            "defaultBackend": _BACKEND,
            "rules": _list(_Record({"host": _host, "http": _HTTP}, closed=True)),
            "tls": _list(_Record({"hosts": _list(_DNS_NAME), "secretName": _NAME}, closed=True)),
        },
        closed=True,
        rule=_either("rules", "defaultBackend", or_both=True),
    ),
)
_SERVICE_PORT = {
    "name": _SHORT_NAME,
    "port": _PORT,
    "targetPort": _port_or_name,
    "nodePort": _OPTIONAL_PORT,
    "protocol": _one_of("TCP", "UDP", "SCTP"),
    "appProtocol": _STRING,
}
SERVICE = _object(
    "spec",
    name=_SHORT_NAME,
    spec=_Record(
        {
            "type": _one_of("ClusterIP", "NodePort", "LoadBalancer", "ExternalName"),
            "selector": _STRINGS,
            "ports": _list(_Record(_SERVICE_PORT, ("port",), closed=True)),
            "loadBalancerClass": _STRING,
        },
        rule=_service_rule,
    ),
)
_HTTP_GET = {
    "port": _port_or_name,
    "path": _STRING,
    "host": _STRING,
    "scheme": _one_of("HTTP", "HTTPS"),
    "httpHeaders": _list(_Record({"name": _STRING, "value": _STRING}, ("name", "value"))),
}
_PROBE: dict[str, Shape] = {
    "httpGet": _Record(_HTTP_GET, ("port",), closed=True),
    "periodSeconds": _expect(int),
    "timeoutSeconds": _expect(int),
}
_CONTAINER_PORT = _Record({"name": _STRING, "containerPort": _PORT}, ("containerPort",))
_CONTAINERS = _list(_Record({"ports": _list(_CONTAINER_PORT), "readinessProbe": _Record(_PROBE)}))
_POD_SPEC = _Record({"containers": _CONTAINERS, "initContainers": _CONTAINERS})
_TEMPLATE = _Record({"metadata": _Record({"labels": _STRINGS}), "spec": _POD_SPEC})
POD = _object(spec=_POD_SPEC)
WORKLOAD = _object(spec=_Record({"template": _TEMPLATE}))
SLICE = _object(ports=_list(_Record({"port": _PORT})))
SECRET = _object(data=_map(_where(str, _base64)), stringData=_STRINGS)
INGRESS_CLASS = _object("spec", spec=_Record({"controller": _STRING}, ("controller",)))
# The translation checks these specs itself.
CONFIG = _object()
