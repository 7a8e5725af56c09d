"""Finds the manifests that ship with glbc."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]

# A wheel carries them inside the package. In a checkout they lie beside it.
MANIFESTS = (_PACKAGE if (_PACKAGE / "manifests").is_dir() else _PACKAGE.parent) / "manifests"
EXAMPLES = MANIFESTS / "examples"
