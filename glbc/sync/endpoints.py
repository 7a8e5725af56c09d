"""The Service reconciler: endpoints into endpoint groups, standalone groups, and `neg-status`."""

import json
import shlex

from aiogce.refs import Json, Ref
from glbc.model import annotations
from glbc.model.backends import BackendTranslator
from glbc.model.lacks import unknown_target
from glbc.model.objects import SERVICES, Node, Pod, Service, Slice
from glbc.model.plan import Backend
from glbc.model.problems import BadInput, Problem
from glbc.model.wants.groups import EndpointGroup
from glbc.sync.context import Context
from glbc.sync.loop import Loop
from glbc.sync.members import Member
from glbc.sync.outcomes import Sync
from glbc.sync.plans import ClusterView
from kubeloop.api import ApiError, Key

GROUPS = "networkEndpointGroups"
# The drift pass lists every group's members. Spreading that out leaves room for other calls.
_RESYNC_GAP = 0.05


def standalone_groups(context: Context, service: Service) -> list[EndpointGroup]:
    """The groups that a Service asks for itself. Raises BadInput if that cannot be told."""
    options, site = context.settings.options, context.site
    if context.identity.alongside or not options.watches(service.key):
        return []
    request = annotations.neg_request(service)
    zones = [zone for zone in request.zones if zone != "*"] if options.neg_preprovisioning else []
    translator = BackendTranslator(context.identity, site, options, ClusterView(context.cluster))
    return [
        group
        for port, name in request.exposed.items()
        for group in translator.endpoint_groups(service.key, port, name, tuple(zones))
    ]


class Endpoints:
    def __init__(self, context: Context) -> None:
        self.loop = Loop("service", self._reconcile, context.reporter)
        self._context = context
        self._cluster = cluster = context.cluster
        self._zones = cluster.zones()
        self._told: dict[Key, dict[str, str]] = {}
        cluster.services.listen(lambda key, *_: self.touch(key))
        cluster.slices.listen(self._on_slice)
        cluster.nodes.listen(self._on_node)
        context.inventory.listen(self._on_resource)

    def touch(self, key: Key, delay: float = 0.0) -> None:
        if self._concerns(key):
            self.loop.add(key, delay)

    def resync(self, spread: float = 0.0) -> None:
        owners = (owner.key for owner in self._context.inventory.owners.values() if owner.port)
        keys = list(filter(self._concerns, {*self._cluster.services, *owners}))
        for position, key in enumerate(keys):
            self.loop.add(key, position * min(_RESYNC_GAP, spread / len(keys)))

    def _concerns(self, key: Key) -> bool:
        context, service = self._context, self._cluster.services.get(key)
        options = context.settings.options
        if not (options.watches(key) or key in options.default_backends):
            return False
        annotated = service and service.annotations.keys() & {
            annotations.NEG,
            annotations.NEG_STATUS,
        }
        return bool(
            ((annotated or (service and service.l4_groups)) and not context.identity.alongside)
            or key in self._told
            or context.plans.uses(key)
            or context.inventory.owned_by("Service", key)
        )

    async def _reconcile(self, key: Key, sync: Sync) -> None:
        context = self._context
        await context.plans.settle()
        service = self._cluster.services.get(key)
        backends = list(context.plans.backends_of(key))
        standalone = self._standalone(service, sync) if service else []
        wanted = [*(standalone or ()), *(g for each in backends for g in each.endpoint_groups)]
        for want in wanted:
            if context.changes.usable(want):
                context.inventory.adopt(want.ref, want.stamp.owner)
        for ref in sorted(context.inventory.owned_by("Service", key)):
            if ref.kind == GROUPS and context.changes.ready(ref):
                self._fill(ref, service, sync)
            elif ref.kind == GROUPS:
                sync.provisioning(str(ref), "waiting for its operation")
        if service is None:
            self._told.pop(key, None)
            return
        sync.about = [service.target]
        if service.l4_groups and not context.identity.alongside:
            message = (
                "this L4 load balancer needs ingress-gce, which glbc has replaced; "
                "go back to it, and run glbc with --alongside"
            )
            sync.invalid(Problem("L4NotServed", "Service", key, "spec.type", message))
        for problem in (problem for each in backends for problem in each.problems):
            if problem.reason == "InvalidAnnotation":
                sync.invalid(problem)
        for port in {
            each.port for each in backends if each.port and isinstance(each.port.target, str)
        }:
            if lack := unknown_target(port, self._cluster.pods_of(service)):
                field, message = f"targetPort of port {port.number}", f"{lack}; correct either name"
                sync.invalid(Problem("InvalidEndpoint", "Service", key, field, message))
        self._explain(service, backends)
        known = standalone is not None and (wanted or not context.plans.is_unresolved(key))
        if known and not context.identity.alongside:
            await self._write_status(service, wanted)

    def _standalone(self, service: Service, sync: Sync) -> list[EndpointGroup] | None:
        try:
            groups = standalone_groups(self._context, service)
        except BadInput as bad:
            sync.invalid(Problem("InvalidAnnotation", "Service", service.key, bad.field, str(bad)))
            return None
        for want in groups:
            self._context.changes.ensure(want, sync)
        return groups

    def _fill(self, ref: Ref, service: Service | None, sync: Sync) -> None:
        context = self._context
        port = service and service.port(context.inventory.owners[ref].port)
        slices = self._cluster.slices.find(service.key).values() if service else ()
        # Google's proxies may still route here, and a Service that is recreated is soon back.
        if not (port and slices) and context.members.of(ref) != set():
            if sync.within(context.settings.gc_grace, sync.waited(("unsourced", ref))):
                return
        wanted = set()
        for each in slices:
            number = each.ports.get(port.name) if port else None
            for ip, name in each.endpoints if number else ():
                node = self._cluster.node(name)
                if node and number and node.zone == ref.location:
                    wanted.add(Member(node.instance, ip, number))
                elif service and not name:
                    message = "an endpoint with no nodeName is skipped; only pods can be endpoints"
                    sync.invalid(
                        Problem("InvalidEndpoint", "Service", service.key, "endpoints", message)
                    )
        # A pod that moves to another port serves on the old one until the new one is checked.
        pods = {member[:2] for member in wanted}
        for old in (context.members.of(ref) or set()) - wanted:
            if old[:2] in pods and sync.within(context.settings.gc_grace, sync.waited(old)):
                wanted.add(old)
        context.members.converge(ref, wanted, sync)

    def _explain(self, service: Service, backends: list[Backend]) -> None:
        """Normal Events, each told once: where health checks come from, and a missing gate."""
        context = self._context
        if service.key in context.settings.options.default_backends:
            return
        news = {}
        for backend in backends:
            check = backend.health_check
            current = check and context.inventory.get(check.ref)
            if check and current and check.next_write(current) is None:
                port = backend.service.service_port
                news[f"HealthCheck {check.ref}"] = (
                    f"Port {port} is checked by {check.source(current)}"
                )
        told = self._told.setdefault(service.key, {})
        gate = context.identity.readiness_gate
        if "ReadinessGateMissing" not in told and any(each.endpoint_groups for each in backends):
            pods = self._cluster.pods_of(service)
            if pod := next((pod for pod in pods if gate not in pod.gates), None):
                news["ReadinessGateMissing"] = _gate_advice(pod, gate)
        for topic, message in news.items() - told.items():
            context.reporter.event(service.target, "Normal", topic.split()[0], message, message)
        told |= news

    async def _write_status(self, service: Service, groups: list[EndpointGroup]) -> None:
        status = None
        if groups:
            # A standalone group comes first, and its custom name is the one to show.
            names = {str(each.stamp.owner.port): each.ref.name for each in reversed(groups)}
            zones = sorted({each.ref.location for each in groups})
            status = {"network_endpoint_groups": dict(sorted(names.items())), "zones": zones}
        value = status and json.dumps(status, separators=(",", ":"))
        if service.annotations.get(annotations.NEG_STATUS) != value and not service.l4_groups:
            patch = {"metadata": {"annotations": {annotations.NEG_STATUS: value}}}
            try:
                await self._cluster.api.patch(SERVICES, service.key, patch, "status")
            except ApiError as error:
                if error.status != 404:
                    raise

    def _on_slice(self, _: Key, old: Slice | None, new: Slice | None) -> None:
        for service in {each.service for each in (old, new) if each}:
            self.touch(service)

    def _on_node(self, key: Key, old: Node | None, new: Node | None) -> None:
        if self._zones != self._cluster.zones():
            self._zones = self._cluster.zones()
            self.resync()
        elif (old and old.instance) != (new and new.instance):
            for each in self._cluster.slices.find(key.name).values():
                self.touch(each.service)

    def _on_resource(self, ref: Ref, old: Json | None, new: Json | None) -> None:
        if ref.kind in (GROUPS, "healthChecks"):
            owner = self._context.inventory.ownership.proven(ref, new or old or {})
            if owner:
                self.touch(owner.key)


def _gate_advice(pod: Pod, gate: str) -> str:
    patch = {"spec": {"template": {"spec": {"readinessGates": [{"conditionType": gate}]}}}}
    deployment, marked, _ = pod.key.name.rpartition(f"-{pod.labels.get('pod-template-hash')}-")
    command = ["kubectl", "-n", pod.key.namespace, "patch", "deployment"]
    command += [deployment if marked else "NAME", "-p", json.dumps(patch, separators=(",", ":"))]
    return (
        "Its pods have no readiness gate, so a rollout can outrun the load balancer (502s). "
        f"Add one: {shlex.join(command)}"
    )
