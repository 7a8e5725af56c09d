"""Reads how many of a backend service's endpoints the load balancer finds healthy."""

import contextlib
from dataclasses import dataclass

from aiogce.errors import NotFound, NotReady
from aiogce.refs import Ref
from glbc.controllers.runtime import Context
from glbc.model.kinds import INSTANCE_GROUPS
from glbc.model.resources.health_check import HEALTHY

NOT_CHECKED = "not checked yet"
# Backends that share a group share one listing of it.
_FRESH = 3600.0


@dataclass(frozen=True)
class GroupHealth:
    group: Ref
    states: dict[str, str]  # by endpoint or instance

    @property
    def healthy(self) -> int:
        return sum(state == HEALTHY for state in self.states.values())


async def group_health(context: Context, service: Ref, group: Ref) -> GroupHealth:
    members, states = context.groups, {}
    with contextlib.suppress(NotFound, NotReady):
        if members.of(group) != set():
            await members.read(group, fresh=_FRESH)
        for member, by_service in sorted(members.health(group).items()):
            name = f"{member.ip}:{member.port}" if member.ip else member.instance
            states[name] = by_service.get(service, NOT_CHECKED)
        if states and group in INSTANCE_GROUPS:
            reply = await context.compute.call(service, "getHealth", {"group": group.link})
            for each in reply.get("healthStatus", ()):
                states[each["instance"].rpartition("/")[2]] = each.get("healthState", NOT_CHECKED)
    return GroupHealth(group, states)
