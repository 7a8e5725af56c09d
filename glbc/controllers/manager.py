"""The controller: fills the caches, wins the election, takes inventory and runs the reconcilers."""

import asyncio
import contextlib
import logging
import socket
import uuid
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import TypeVar

from aiogce import client
from aiogce.budget import Budget, Window
from aiogce.client import Compute
from aiogce.errors import CloudError, Denied, Invalid, NotFound
from aiogce.operations import Operations, Spawn
from aiogce.refs import GLOBAL, Json, Ref
from glbc.controllers import takeover
from glbc.controllers.leases import HOLDER_MARK, Lease, leases
from glbc.controllers.reconcilers import Reconcilers
from glbc.controllers.runtime import Runtime
from glbc.engine.loop import Reporter
from glbc.errors import SetupError
from glbc.model.identity import Identity
from glbc.model.kinds import BACKEND_SERVICES, HEALTH_CHECKS, LISTED
from glbc.model.ownership import Ownership
from glbc.model.records import record_of
from glbc.model.site import Site
from glbc.settings import Settings
from glbc.state.cluster import Cluster
from glbc.state.instances import Instances
from glbc.state.inventory import Inventory
from glbc.telemetry import Telemetry
from kubeloop import api
from kubeloop.api import Api, ApiError
from kubeloop.election import Elector
from kubeloop.events import Recorder

log = logging.getLogger(__name__)

T = TypeVar("T")

_STARTUP_RETRY = 5.0
_FIRST_CONTACT = 10.0


class Controller:
    def __init__(
        self,
        settings: Settings,
        site: Site,
        kube: api.Transport,
        cloud: client.Transport,
        telemetry: Telemetry,
        preflight: Callable[["Controller"], Awaitable[None]] | None = None,
    ) -> None:
        """`preflight` logs what would keep the controller from working."""
        self._preflight = preflight
        self.settings = settings
        self.site = site
        self.telemetry = telemetry
        self.cluster = Cluster(Api(kube), settings.alongside)
        self.compute = Compute(
            cloud,
            telemetry.tracer,
            Budget(settings.write_budget, settings.read_budget),
            telemetry.metrics.observe_call,
            _method_limits(settings),
        )
        holder = f"{socket.gethostname()}{HOLDER_MARK}{uuid.uuid4().hex[:8]}"
        self.elector = Elector(self.cluster.api, leases(settings), holder, settings.lease_timing)
        self.acting = asyncio.Event()

    @property
    def ready(self) -> bool:
        """Whether the controller is acting, or has filled its caches and stands by."""
        standing_by = self.elector.standing_by.is_set() and not self.elector.leading
        return standing_by or self.acting.is_set()

    async def run(self) -> None:
        """Run until cancelled. Raises SetupError or LeadershipLost."""
        try:
            async with asyncio.TaskGroup() as tasks:
                await self._contact()
                tasks.create_task(self.cluster.run())
                await self.cluster.filled()
                # Refuse before the election, so that a refusal takes no Lease from ingress-gce.
                await self._identify()
                await _persist(lambda: takeover.refuse_to_stand_by(self.cluster, self.settings))
                tasks.create_task(self._check_while_standing_by())
                await (self.elector.run(self._lead) if self.settings.leader_elect else self._lead())
        except ExceptionGroup as group:
            error = _first(group)
            if isinstance(error, ApiError):
                raise SetupError(f"cannot use the Kubernetes API: {error}") from None
            if isinstance(error.__cause__, Denied):
                await self._check()  # No pod will be left to run `glbc check` in.
            raise error from None

    async def prepare(self, spawn: Spawn, identity: Identity | None = None) -> Runtime:
        """Find the identity and site, and take inventory. Needs filled caches; writes nothing."""
        settings, cluster, compute = self.settings, self.cluster, self.compute
        identity = identity or await takeover.find_identity(cluster, settings)
        instances = Instances(compute, self.site)
        site = await instances.complete(list(cluster.nodes.values()))
        if site is None:
            raise CloudError("no Node is a VM of this project yet, so the network is not known")
        inventory = Inventory(compute, site, Ownership(identity))
        operations = Operations(compute, spawn, settings.first_poll)
        # List operations first, so that any which ends in between shows in the inventory.
        running = await _running(operations, site, {*cluster.zones(), *await _zones(compute, site)})
        await inventory.load()

        runtime = Runtime(settings, cluster, inventory, instances, operations, spawn)
        for operation in running:
            ref = Ref.parse(operation.get("targetLink", ""))
            listed = ref and ref.kind in LISTED and ref.project == site.project
            if ref and (listed or ref.name == identity.firewall):
                runtime.changes.inherit(ref, operation, runtime.groups.doubt)
        self.telemetry.metrics.pending_operations.set_function(operations.__len__)
        return runtime

    async def _contact(self) -> None:
        """A wrong address or credential should end in one line, not in endless retries."""
        deadline = asyncio.get_running_loop().time() + _FIRST_CONTACT
        while True:
            try:
                await takeover.cluster_uid(self.cluster.api)
                return
            except ApiError as error:
                if error.status in (401, 403) or asyncio.get_running_loop().time() > deadline:
                    raise
            await asyncio.sleep(1)

    async def _check_while_standing_by(self) -> None:
        """Run the checks while standing by, so that bad IAM shows before the cutover."""
        await self.elector.standing_by.wait()
        while not self.elector.leading:
            try:
                await self._check()
            except Exception:
                log.exception("cannot run the checks")
            await asyncio.sleep(self.settings.sync_period)

    async def _check(self) -> None:
        if self._preflight:
            with self.telemetry.tracer.start_as_current_span("check"):
                await self._preflight(self)

    async def _identify(self) -> Identity:
        return await _persist(lambda: takeover.find_identity(self.cluster, self.settings))

    async def _checks_to_readopt(self, inventory: Inventory) -> set[Ref]:
        """The health checks of ours that ingress-gce has had charge of since we last ran."""
        holders = set(self.elector.predecessors)
        if not self.settings.leader_elect:
            with contextlib.suppress(ApiError):
                lease = leases(self.settings)[0]
                holders.add((await Lease.read(self.cluster.api, lease, self.settings)).holder)
        theirs = any(each and HOLDER_MARK not in each for each in holders)
        # ingress-gce also writes its own description over that of each backend service.
        return {
            ref
            for ref, check in inventory.of_kind(HEALTH_CHECKS).items()
            if record_of(check) and (service := inventory.get(BACKEND_SERVICES.beside(ref)))
            if theirs or not record_of(service)
        }

    async def _lead(self) -> None:
        self.telemetry.metrics.leader.set(1)
        async with asyncio.TaskGroup() as tasks:
            with self.telemetry.tracer.start_as_current_span("start"):
                identity = await self._identify()
                runtime = await _persist(lambda: self.prepare(partial(_spawn, tasks), identity))
                takeover.refuse_to_begin(runtime)
                await _persist(lambda: takeover.refuse_rivals(runtime))
                await _persist(lambda: takeover.store_identity(self.cluster.api, identity))
                runtime.probing.readopted = await self._checks_to_readopt(runtime.inventory)
            recorder = Recorder(self.cluster.api, "glbc")
            reporter = Reporter(self.telemetry, recorder, self.settings.requeue)
            tasks.create_task(recorder.run())
            tasks.create_task(Reconcilers(runtime, reporter).run())
            log.info("serving project %s as cluster %s", self.site.project, identity.uid)
            self.acting.set()


async def _persist(step: Callable[[], Awaitable[T]]) -> T:
    """Retry a start-up step through outages, but not through a refusal that will stand."""
    while True:
        try:
            return await step()
        except (Denied, NotFound, Invalid) as error:
            raise SetupError(f"cannot read the project: {error}") from error
        except (CloudError, ApiError) as error:
            if isinstance(error, ApiError) and error.status == 403:
                raise
            log.warning("cannot start yet: %s", error)
        except SetupError:
            raise
        except Exception:
            log.exception("cannot start yet")
        await asyncio.sleep(_STARTUP_RETRY)


async def _zones(compute: Compute, site: Site) -> list[str]:
    """All of the region's zones, since one may have lost its last node while no leader ran."""
    try:
        region = await compute.call(Ref(site.project, GLOBAL, "regions", site.region), "get")
    except (Denied, NotFound):
        return []
    return [link.rpartition("/")[2] for link in region.get("zones", ())]


async def _running(operations: Operations, site: Site, zones: set[str]) -> list[Json]:
    """The operations that a previous leader may have left running, where they can be listed."""
    scopes = [site.ref(regional, "operations") for regional in (False, True)]
    scopes += [site.zonal(zone, "operations") for zone in sorted(zones)]
    if site.network_ref.project != site.project:
        scopes.append(site.network_ref)  # In a Shared VPC, the firewall is in the host project.
    found: list[Json] = []
    for scope in scopes:
        try:
            found += await operations.running(scope)
        except CloudError as error:
            # Skip a zone that fails: a zone's outage is just when a new leader has to start.
            if not (isinstance(error, Denied | Invalid) or scope.scope.startswith("zones/")):
                raise
            log.info(
                "cannot list the operations of %s in %s: %s", scope.scope, scope.project, error
            )
    return found


def _spawn(tasks: asyncio.TaskGroup, work: Coroutine[object, None, None]) -> None:
    try:
        tasks.create_task(work)
    except RuntimeError:  # The group is shutting down, and the caller is next to be cancelled.
        work.close()


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _method_limits(settings: Settings) -> dict[str, Window]:
    limits: dict[str, Window] = {}
    for method, per_second, burst in settings.rate_limits:
        window = Window(burst, burst / per_second)
        # ingress-gce has one name for the operations of every scope.
        scopes = ("global", "region", "zone") if method.startswith("operations.") else ("",)
        limits |= {scope + method: window for scope in scopes}
    return limits
