"""Which permissions the caller has."""

from collections.abc import Iterable
from fnmatch import fnmatchcase


class Iam:
    """Grants everything until told otherwise."""

    def __init__(self) -> None:
        self._denied: list[tuple[str, str | None]] = []
        self._granted: frozenset[str] | None = None

    def deny(self, *patterns: str, project: str | None = None) -> None:
        """Withhold the permissions that match these globs, in one project or in all."""
        self._denied += [(pattern, project) for pattern in patterns]

    def allow_only(self, permissions: Iterable[str]) -> None:
        self._granted = frozenset(permissions)

    def reset(self) -> None:
        self._denied, self._granted = [], None

    def allows(self, permission: str, project: str) -> bool:
        if self._granted is not None and permission not in self._granted:
            return False
        return not any(
            where in (None, project) and fnmatchcase(permission, pattern)
            for pattern, where in self._denied
        )
