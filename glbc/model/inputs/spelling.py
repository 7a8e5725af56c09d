"""Reads words as users spell them: Go's booleans, and the known word that a typo stands for."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

_BOOLEANS = dict.fromkeys(("1", "t", "T", "true", "TRUE", "True"), True) | dict.fromkeys(
    ("0", "f", "F", "false", "FALSE", "False"), False
)


def parse_bool(text: str) -> bool | None:
    """Accepts the spellings that Go's strconv.ParseBool does. None for any other text."""
    return _BOOLEANS.get(text)


def fold(word: object) -> str:
    """The word in lower case and without punctuation, since most misspellings are in those."""
    return re.sub("[^a-z0-9]", "", str(word)[:300].lower())


def nearest(word: object, known: Iterable[str], cutoff: float = 0.8) -> str | None:
    by_folded = {fold(each): each for each in known}
    return next(map(by_folded.get, get_close_matches(fold(word), by_folded, 1, cutoff)), None)
