"""Endpoint groups and instance groups, apart from their members."""

from dataclasses import dataclass

from aiogce.refs import Json
from glbc.model.resources.base import Resource, Write
from glbc.model.site import Site


def named_ports(group: Json) -> set[int]:
    """The node ports that an instance group has under the names that backend services use."""
    ports = group.get("namedPorts", ())
    return {each["port"] for each in ports if each["name"] == f"port{each['port']}"}


@dataclass(frozen=True)
class EndpointGroup(Resource):
    site: Site

    def next_write(self, current: Json) -> Write | None:
        if current:
            return None
        identity, (_, service, port) = self.record.identity, self.record.owner
        theirs = {
            "cluster-uid": identity.cluster,
            "namespace": service.namespace,
            "service-name": service.name,
            "port": str(port),
        }
        custom = self.ref.name != identity.endpoint_group(service, port)
        fields = {
            "description": self.record.description(theirs, name=custom and self.ref.name),
            "networkEndpointType": "GCE_VM_IP_PORT",
            "network": self.site.network_ref.link,
            "subnetwork": self.site.subnetwork_ref.link,
        }
        return Write.whole(self.ref, {}, fields)


@dataclass(frozen=True)
class InstanceGroup(Resource):
    ports: frozenset[int]

    def next_write(self, current: Json) -> Write | None:
        missing = {f"port{port}": port for port in sorted(self.ports - named_ports(current))}
        # Named ports are only added: another load balancer may rely on any of them.
        ports = [each for each in current.get("namedPorts", ()) if each["name"] not in missing]
        fields: Json = {"namedPorts": ports + [{"name": n, "port": p} for n, p in missing.items()]}
        if not current:
            return Write.whole(self.ref, {}, fields | {"description": self.record.description()})
        if not missing:
            return None
        guarded = fields | {"fingerprint": current.get("fingerprint")}
        return Write("setNamedPorts", guarded, current | fields)
