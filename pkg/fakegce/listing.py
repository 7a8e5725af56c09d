"""Filters and pages."""

import base64
import json
import operator
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from fakegce.errors import ApiError, Json

Predicate = Callable[[Json], bool]

_QUOTED = r""""(?:[^"\\]|\\.)*"|'[^']*'"""
_REGEX_TERM = re.compile(r"([\w.]+) +(eq|ne) +(.+)", re.DOTALL)
_COMPARISON = re.compile(rf"([\w.]+) *(!=|<=|>=|=|<|>|:) *({_QUOTED}|[-\w.*]+)")
_TOKEN = re.compile(rf"{_COMPARISON.pattern}|\S+?\b|\S")
_NOT_RE2 = re.compile(r"\(\?<?[=!]|\\[1-9]")
_NAMES = re.compile(r"name eq \(?([-a-z0-9|]+)\)?")
_OPERATORS: Mapping[str, Callable[[str, str], bool]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
    ":": lambda found, wanted: bool(found) if wanted == "*" else found == wanted,
}


def bad_parameter(name: str, value: object) -> ApiError:
    return ApiError(400, "invalid", f"Invalid value for field '{name}': '{value}'.")


def select(names: Iterable[str], read: Callable[[str], Json | None], text: str) -> list[str]:
    """The names whose bodies pass a filter. `read` gives None for a name that is absent."""
    text = text.strip()
    if (exact := _NAMES.fullmatch(text)) and text.count("(") == text.count(")"):
        return [name for name in set(exact[1].split("|")) if read(name)]
    try:
        passes = _compile(text)
    except (ValueError, IndexError, re.error):
        raise bad_parameter("filter", text) from None
    return [name for name in names if (body := read(name)) and passes(body)]


def sort_keys(
    names: Iterable[str], read: Callable[[str], Json | None], order: str
) -> dict[str, str]:
    """The names, by keys that sort in the order asked for."""
    if order in ("", "name"):
        return {name: name for name in names}
    if order != "creationTimestamp desc":
        raise bad_parameter("orderBy", order)
    # IDs rise with time, and unlike timestamps they never tie.
    ids = {name: int((read(name) or {}).get("id", 0)) for name in names}
    return {f"{2**64 - number:020} {name}": name for name, number in ids.items()}


def page(
    keys: Iterable[str], params: Mapping[str, Any], cap: int, empty_first: bool
) -> tuple[list[str], Json]:
    """One page of sorted keys, and the field that leads to the next."""
    size, token = str(params.get("maxResults", 0)), params.get("pageToken")
    if not size.isdecimal() or int(size) > 500:
        raise bad_parameter("maxResults", size)
    if params.get("filter") and params.get("orderBy"):
        raise bad_parameter("orderBy", params["orderBy"])
    try:
        last = str(json.loads(base64.urlsafe_b64decode(token))) if token else ""
    except ValueError:
        raise bad_parameter("pageToken", token) from None
    ordered = sorted(keys)
    start = bisect_right(ordered, last)
    end = start if empty_first and not token else start + min(int(size) or cap, cap)
    chosen = ordered[start:end]
    if end >= len(ordered):
        return chosen, {}
    position = json.dumps(chosen[-1] if chosen else last).encode()
    return chosen, {"nextPageToken": base64.urlsafe_b64encode(position).decode()}


def _compile(text: str) -> Predicate:
    if not text:
        return lambda body: True
    terms = re.split(r"\) +\(", text[1:-1]) if text[0] + text[-1] == "()" else [text]
    if _REGEX_TERM.fullmatch(terms[0]):
        return _join(all, [_regex_term(term) for term in terms])
    tokens = [match[0] for match in _TOKEN.finditer(text + ")")][::-1]
    predicate = _conjunction(tokens)
    if tokens:
        raise ValueError("unbalanced parentheses")
    return predicate


def _regex_term(term: str) -> Predicate:
    match = _REGEX_TERM.fullmatch(term)
    if not match or _NOT_RE2.search(term) or re.search(r" (AND|OR) [\w.(]+ ?(eq|ne|!?=)", term):
        raise ValueError("not one RE2 expression")
    field, relation, pattern = match.groups()
    regex = re.compile(_unquote(pattern))
    return lambda body: bool(regex.fullmatch(_field(body, field))) == (relation == "eq")


def _conjunction(tokens: list[str]) -> Predicate:
    """Read up to a closing parenthesis. In Google's filters OR binds tighter than AND."""
    clauses = [[_comparison(tokens)]]
    while tokens[-1] != ")":
        joiner = tokens.pop() if tokens[-1] in ("AND", "OR") else "AND"
        if joiner == "AND":
            clauses.append([])
        clauses[-1].append(_comparison(tokens))
    tokens.pop()
    return _join(all, [_join(any, clause) for clause in clauses])


def _comparison(tokens: list[str]) -> Predicate:
    token = tokens.pop()
    if token == "(":
        return _conjunction(tokens)
    match = _COMPARISON.fullmatch(token)
    if not match:
        raise ValueError("not a comparison")
    return lambda body: _OPERATORS[match[2]](_field(body, match[1]), _unquote(match[3]))


def _join(combine: Callable[[Iterable[bool]], bool], parts: list[Predicate]) -> Predicate:
    return lambda body: combine(part(body) for part in parts)


def _unquote(text: str) -> str:
    return text[1:-1] if re.fullmatch(_QUOTED, text) else text


def _field(body: Json, path: str) -> str:
    value: Any = body
    for key in path.split("."):
        value = value.get(key, "") if isinstance(value, dict) else ""
    return value if isinstance(value, str) else json.dumps(value)
