"""The regular expressions that a URL map may hold."""

import re

from fakegce import errors
from fakegce.request import check

_ESCAPE_OR_CLASS = re.compile(r"\\[^1-9]|\[\^?\]?(?:\\.|[^\]\\])*\]")
# Alternation and repeated groups, which Google does not allow; look-around and back references,
# which RE2 does not have.
_NOT_ALLOWED = re.compile(r"\||\)[*+?{]|\(\?<?[=!]|\\[1-9]")


def compiled(field: str, regex: str) -> re.Pattern[str]:
    check(0 < len(regex) <= 250, field, regex, "Must have 1 to 250 characters.")
    try:
        pattern = re.compile(regex)
    except re.error:
        raise errors.invalid(field, regex, "Not a regular expression.") from None
    bare = _ESCAPE_OR_CLASS.sub("x", regex)
    check(not _NOT_ALLOWED.search(bare), field, regex, "The syntax is not supported.")
    return pattern


def check_rewrite(field: str, regex: str, substitution: str) -> None:
    pattern = compiled(f"{field}.pathPattern", regex)
    check(pattern.groups <= 8, f"{field}.pathPattern", regex, "Must have at most 8 groups.")
    field = f"{field}.pathSubstitution"
    check(0 < len(substitution) <= 250, field, substitution, "Must have 1 to 250 characters.")
    try:
        pattern.sub(substitution, "")
    except (re.error, IndexError):
        raise errors.invalid(field, substitution, "Must use only the pattern's groups.") from None
