"""Guesses which known word a misspelt one was meant to be."""

import re
from collections.abc import Iterable
from difflib import get_close_matches


def fold(word: object) -> str:
    """The word in lower case and without punctuation, since most misspellings are in those."""
    return re.sub("[^a-z0-9]", "", str(word)[:300].lower())


def nearest(word: object, known: Iterable[str], cutoff: float = 0.8) -> str | None:
    by_folded = {fold(each): each for each in known}
    return next(map(by_folded.get, get_close_matches(fold(word), by_folded, 1, cutoff)), None)
