"""GKE's NEG controller, which comes and goes, and what glbc must leave to it while it runs."""

import asyncio
import json
import math

from glbc.sim.neg_controller import NEG_LOCK, NegController
from glbc.sim.objects import READINESS_GATE, ref_of
from tests.faults import project

# For glbc to see the Lease renewed, and for a write that it had decided on to be made.
YIELDING = 2 + 2 + 3
# A controller that has stopped is taken to be restarting for this long.
RESTARTING = 60 + 3 * 2
# A Lease that was not released looks held for this long.
LEASE = 15
# It looks for groups to collect this often.
COLLECTING = 120

_STATUS = "cloud.google.com/neg-status"


class Gke:
    def __init__(self, cloud, troubles, reached, require):
        self._cloud, self._clock, self._troubles = cloud, cloud.clock, troubles
        self._reached, self._require = reached, require
        self._process = self._election = None
        self.started = self.killed = False
        self._terms = []  # when it began and ceased to lead
        self._listed = {}  # by Service: since when `neg-status` has named each group
        self._filled_until = {}  # by the name of a group that it has given up
        cloud.before_call.append(self._before_call)

    def watch(self, world):
        self._process, send = NegController(world), world.kube_faults.request

        def request(method, path, **options):
            if method != "GET" and "/events" not in path:
                self._before_write(path, json.dumps(options.get("body")))
            return send(method, path, **options)

        world.kube_faults.request = request

    async def start(self, for_ingress):
        self.started, self._process.for_ingress = True, for_ingress
        await self._process.start()
        self._election = asyncio.create_task(self._await_lease())

    async def stop(self, kill):
        self.started = False
        self._election.cancel()
        if self.runs:
            self._note_filled(name for each in self._listed.values() for name in each)
            self._terms[-1][1], self.killed = self._clock(), kill
            self._reached[f"NEG controller {'killed' if kill else 'stopped'}"] += 1
        if kill:
            self._process.kill()
        else:
            await self._process.stop()

    @property
    def runs(self):
        return self.ran(math.inf)

    def ran(self, since, until=math.inf):
        return any(began <= until and since <= ended for began, ended in self._terms)

    def fills(self, path, since=math.inf):
        """Whether it has a group to fill now or, given a time, had at any moment since."""
        name = project.name_of(path)
        listed = self.runs and any(name in each for each in self._listed.values())
        return listed or self._filled_until.get(name, -1) >= since

    def filled(self, backend, since):
        """Whether it chose the members of a group that a backend service of this name has had."""
        name = backend or ""
        return self.fills(name, since) or any(
            self.fills(group, since)
            for path, body in self._cloud.hand.resources("backendServices").items()
            if project.name_of(path) == name
            for group in project.groups_in(body)
        )

    def on_service(self, old, new):
        annotations = (new and new["metadata"].get("annotations")) or {}
        names = json.loads(annotations.get(_STATUS, "{}")).get("network_endpoint_groups", {})
        before = self._listed.get(ref := ref_of(new or old), {})
        self._listed[ref] = {name: before.get(name, self._clock()) for name in names.values()}
        if self.runs and self._terms[-1][0] + 1 < self._clock():
            self._note_filled(before.keys() - self._listed[ref].keys())

    def _note_filled(self, names):
        self._filled_until |= dict.fromkeys(names, self._clock())

    async def _await_lease(self):
        while not self._process.leading:
            await asyncio.sleep(0.5)
        self._reached["NEG controller back"] += bool(self._terms)
        self._reached[f"NEG controller, for_ingress={self._process.for_ingress}"] += 1
        self._terms.append([self._clock(), math.inf])

    def _has_run_since(self, time):
        return self.runs and self._terms[-1][0] < time

    def _before_write(self, path, body):
        lease = "/leases" in path and NEG_LOCK.partition("/")[2] in path + body
        self._require(not lease, "NEG Lease written", path)
        theirs = _STATUS in body or READINESS_GATE in body or "/servicenetworkendpoint" in path
        known = self._has_run_since(self._troubles.horizon(self._troubles.stale, YIELDING))
        self._require(not (theirs and known), "NEG controller's work done", f"{path} {body}")

    def _before_call(self, call):
        if not (call.write and self.runs and "/networkEndpointGroups/" in call.path):
            return
        troubles, name = self._troubles, project.name_of(call.path)
        horizon = troubles.horizon(troubles.stale + troubles.slowed, YIELDING)
        listed = any(each.get(name, math.inf) < horizon for each in self._listed.values())
        theirs = listed and self._has_run_since(horizon)
        self._require(not theirs, "NEG controller's work done", f"{call.method} {call.path}")
