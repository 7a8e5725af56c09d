"""The log of calls, and the faults that tests aim at them."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Literal, Self, TypedDict, Unpack

from fakegce.errors import ApiError, Json, invalid

Channel = Literal["reply", "operation", "lost"]
Effect = Channel | Literal["hold", "forget", "not ready", "partial", "refuse map"]


@dataclass
class Call:
    time: float
    collection: str
    method: str
    path: str
    write: bool
    status: int = 0
    permissions: set[str] = field(default_factory=set)


class Match(TypedDict, total=False):
    """Which calls a rule applies to. The texts are globs."""

    collection: str
    method: str
    path: str
    write: bool | None


@dataclass(eq=False)
class Rule:
    effect: Effect
    match: Match
    on_remove: Callable[["Rule"], None]
    error: ApiError | None = None
    times: int | None = None
    after: int = 0
    hits: int = 0
    text: str = ""
    locate: bool = False

    def remove(self) -> None:
        self.on_remove(self)

    def release(self) -> None:
        """Let held operations finish."""
        self.remove()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()

    def strikes(self, call: Call) -> bool:
        if self.hits == self.times or not self._matches(call):
            return False
        if self.after:
            self.after -= 1
            return False
        self.hits += 1
        return True

    def _matches(self, call: Call) -> bool:
        return (
            self.match.get("write") in (None, call.write)
            and fnmatchcase(call.collection, self.match.get("collection", "*"))
            and fnmatchcase(call.method, self.match.get("method", "*"))
            and fnmatchcase(call.path, self.match.get("path", "*"))
        )


class Faults:
    def __init__(self, release: Callable[[Rule], None]) -> None:
        self._rules: list[Rule] = []
        self._release = release

    def fail(
        self,
        error: ApiError,
        *,
        where: Channel = "reply",
        times: int | None = 1,
        after: int = 0,
        **match: Unpack[Match],
    ) -> Rule:
        """Fail `times` matching calls (None: all), once `after` of them have passed.

        The error comes in the `reply`, in the `operation`, or in place of the reply to a call
        that took effect (`lost`).
        """
        return self._add(Rule(where, match, self._remove, error, times, after))

    def hold(self, **match: Unpack[Match]) -> Rule:
        """Keep the operations of matching calls running until the rule is released."""
        return self._add(Rule("hold", match, self._remove))

    def forget_operations(self, times: int | None = None, **match: Unpack[Match]) -> Rule:
        """Let the operations of matching calls run, but deny that they exist."""
        return self._add(Rule("forget", match, self._remove, times=times))

    def not_ready(self, path: str = "*") -> Rule:
        """Refuse to change, delete or refer to the resources at matching paths."""
        return self._add(Rule("not ready", {"path": path}, self._remove))

    def partial(self, times: int | None = None, **match: Unpack[Match]) -> Rule:
        """Answer matching listings with a warning in place of their items."""
        return self._add(Rule("partial", match, self._remove, times=times))

    def refuse_maps(self, text: str, *, locate: bool = True, **match: Unpack[Match]) -> Rule:
        """Refuse to write or validate any URL map whose compact JSON contains `text`.

        With `locate`, the refusal names the path matcher or host rule that has the text.
        """
        return self._add(Rule("refuse map", match, self._remove, text=text, locate=locate))

    def objection(self, call: Call, url_map: Json) -> ApiError | None:
        for rule in self._rules:
            if rule.effect == "refuse map" and _contains(url_map, rule.text) and rule.strikes(call):
                places = (
                    f"{field}[{index}]"
                    for field in ("pathMatchers", "hostRules")
                    for index, part in enumerate(url_map.get(field, ()))
                    if rule.locate and _contains(part, rule.text)
                )
                return invalid(next(places, "urlMap"), "", "The configuration is not supported.")
        return None

    def clear(self) -> None:
        for rule in list(self._rules):
            rule.remove()

    def strike(self, effect: Effect, call: Call) -> Rule | None:
        """The first rule with this effect that applies, with the hit counted."""
        return next((r for r in self._rules if r.effect == effect and r.strikes(call)), None)

    def error(self, where: Channel, call: Call) -> ApiError | None:
        rule = self.strike(where, call)
        return rule.error if rule else None

    def _add(self, rule: Rule) -> Rule:
        self._rules.append(rule)
        return rule

    def _remove(self, rule: Rule) -> None:
        if rule in self._rules:
            self._rules.remove(rule)
            self._release(rule)


def _contains(part: Json, text: str) -> bool:
    written = json.dumps(part, separators=(",", ":"))
    return text in written or json.dumps(text)[1:-1] in written
