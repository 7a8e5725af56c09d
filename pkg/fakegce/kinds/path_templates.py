"""Path templates, such as `/users/{name}/{rest=**}`."""

import re
from functools import lru_cache

from fakegce.request import check

_LITERAL = r"[-\w.~!$&'()+,;:@%=]"
_PLAIN = rf"(?:\*\*?|{_LITERAL}+)"
_NAME = r"[a-zA-Z]\w*"
_SEGMENT = rf"(?:{_PLAIN}|\{{{_NAME}(?:={_PLAIN}(?:/{_PLAIN})*)?\}})"
_MATCH = re.compile(rf"(?:/{_SEGMENT})*(?:/|(?<=[*}}]){_LITERAL}+)?", re.ASCII)
_REWRITE = re.compile(rf"/(?:{_LITERAL}|/|\{{{_NAME}\}})*", re.ASCII)
_OPERATOR = re.compile(r"\{(\w+)(?:=([^}]*))?\}|\*\*?")
_TOKEN = re.compile(rf"{_OPERATOR.pattern}|[^{{*]+")


def check_match(field: str, template: str) -> None:
    valid = 0 < len(template) <= 1024 and _MATCH.fullmatch(template)
    check(valid, field, template, "Invalid path template.")
    check(len(_OPERATOR.findall(template)) <= 5, field, template, "At most 5 operators.")
    last = not re.search(r"\*\*.*[*{]", template)
    check(last, field, template, "The operator ** must be the last.")
    names = _variables(template)
    check(len(set(names)) == len(names), field, template, "Variable names must be unique.")


def check_rewrite(field: str, rewrite: str, template: str) -> None:
    valid = len(rewrite) <= 1024 and _REWRITE.fullmatch(rewrite)
    check(valid, field, rewrite, "Invalid path template.")
    known, used = _variables(template), _variables(rewrite)
    check(known, field, rewrite, "Each match rule needs a pathTemplateMatch with a variable.")
    check(set(used) <= set(known), field, rewrite, "Must use only the variables of the match.")


@lru_cache(maxsize=1 << 12)
def pattern(template: str) -> re.Pattern[str]:
    """What a valid template matches, with a named group for each variable."""
    return re.compile(_translated(template))


def _variables(template: str) -> list[str]:
    return [name for name, _ in _OPERATOR.findall(template) if name]


def _translated(template: str) -> str:
    def translate(token: re.Match[str]) -> str:
        if token[1]:
            return f"(?P<{token[1]}>{_translated(token[2] or '*')})"
        return {"*": "[^/]+", "**": ".*"}.get(token[0]) or re.escape(token[0])

    return _TOKEN.sub(translate, template)
