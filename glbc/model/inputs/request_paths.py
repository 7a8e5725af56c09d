"""The path of a health check, which Google takes only in the form of RFC 3986."""

import re
from urllib.parse import quote

_UNESCAPED = re.compile(r"%(?![0-9a-fA-F]{2})|[^-\w.~!$&'()*+,;=:@/?%]", re.ASCII)


def escaped(path: str) -> str:
    """The path and query without any fragment. What is already escaped stays as it is."""
    return _UNESCAPED.sub(lambda found: quote(found[0], errors="replace"), path.partition("#")[0])
