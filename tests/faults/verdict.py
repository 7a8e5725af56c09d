"""What must hold once faults have stopped and the controller has had time to recover."""

from tests.faults import project, router
from tests.faults.invariants import is_refused_move
from tests.faults.manifests import (
    ALL_INGRESSES,
    FRONTEND_CONFIG,
    GLOBAL,
    HEALTHY,
    PRE_SHARED,
    SICK,
    UNREADY,
    WRONG_HOST,
    is_own,
    namespace_of,
    ref,
    service_of,
)
from tests.faults.protection import Protection, demand


class Verdict:
    """An answer is right if it is as asked, or if it is what the rules make of a mistake.

    `shortfalls` tells, for each Ingress, what is not as asked.
    """

    def __init__(self, world, asked, invariants):
        self._world, self._asked = world, asked
        self._foreign, self._require = invariants.foreign, invariants.require
        self._edited, self._pods = invariants.edited, invariants.pods
        self._gke, self._reached = invariants.gke, invariants.reached
        self._resources = world.cloud.hand.resources()
        self._ingresses = {n: asked[n] for n in ALL_INGRESSES if asked[n] and asked[n].ours}
        self.shortfalls = {name: [] for name in self._ingresses}

    async def check(self):
        for name in ALL_INGRESSES:
            found = await self._world.kube.find("Ingress", ref(name))
            if name in self._ingresses:
                await self._check_ingress(name, self._ingresses[name])
            elif found:
                let_go = self._asked[name] and not found["metadata"].get("finalizers")
                self._require(let_go, "Ingress not released", name)
        for path, resource in self._resources.items():
            self._require(path in self._foreign or self._is_needed(path, resource), "leak", path)
            if project.kind_of(path) == "backendServices":
                await self._check_groups(path, resource)
        for path, made in self._foreign.items():
            now = self._resources.get(path, {})
            kept = all(now.get(key) == made[key] for key in made.keys() - {"status"})
            self._require(kept, "foreign resource touched", path)

    async def _check_groups(self, path, backend):
        """A backend ends on one set of groups, which is not that of a NEG controller that runs."""
        cloud, groups = self._world.cloud, project.groups_in(backend)
        old, name = list(filter(project.is_usual, groups)), project.backend_of(backend).service
        moving = any(map(project.is_separate, groups))
        self._reached["backend on separate groups"] += moving and not old
        if not old or (name and not self._asked[name]):
            return
        if moving and all(self._has_lingering_pod(each, name) for each in old):
            return
        if moving and not cloud.quirks.endpoint_in_two_groups:
            # The cloud keeps the pods of the old groups out of the new, until they are replaced.
            stuck = any(map(cloud.hand.members, old))
            told = any(map(is_refused_move, await self._world.all_warnings()))
            self._require(stuck, "move unfinished", f"{path} has {groups}")
            self._require(told, "no Warning", f"the move of {path} is refused")
            self._reached["move refused"] += 1
        else:
            self._require(not (moving or self._gke.runs), "move unfinished", f"{path} has {groups}")

    def _has_lingering_pod(self, group, name):
        cloud, service = self._world.cloud, self._asked[name]
        found = (cloud.pods.live((m["ipAddress"], m["port"])) for m in cloud.hand.members(group))
        pods = filter(None, (self._pods[each.name] for each in found if each))
        return any(pod.app != service.app(name) and self._may_linger(pod, name) for pod in pods)

    async def _check_ingress(self, name, ingress):
        ip = await self._world.address(ref(name)) or ""
        rules = self._world.cloud.hand.resources("forwardingRules")
        if self._awaits_certificate(ingress) and any(
            project.ingress_of(rule) == name and not ingress.is_home_of(path)
            for path, rule in rules.items()
        ):
            self.shortfalls[name].append("it is still of its earlier class")
            return
        certificates = [each for each in ingress.tls if self._certificate(each, ingress)]
        if (named := ingress.address_name(name)) and (ingress.http or certificates):
            wanted = self._find("addresses", named, ingress)["address"]
            self._require(ip == wanted, "wrong IP", f"{name} has {ip}, not {wanted}")
        config = self._asked[FRONTEND_CONFIG]
        for port in (80, 443):
            for host, path in router.REQUESTS:
                answer = self._world.cloud.request(ip, host, path, port)
                detail = f"{name} {host}:{port}{path} gives {answer}"
                service = router.table(ingress)[host, path].service
                as_asked = self._is_as_asked(answer, ingress, service)
                routed = as_asked or self._is_right(answer, ingress, service)
                if pod := self._pods[answer.pod]:
                    own = namespace_of(service_of(pod.app)) == namespace_of(name)
                    self._require(own, "another namespace served", detail)
                served = ingress.http if port == 80 else ingress.tls
                if ingress.oversized or (served and not as_asked and answer.status != 301):
                    self.shortfalls[name].append(detail)
                if ingress.oversized:
                    # Its map stays as it was, if it has one.
                    right = True
                elif not served:
                    right = answer.status == 0
                elif port == 443:
                    # While no source is usable, whatever certificate was served stays.
                    right = routed or (not certificates and answer.status == 0)
                elif ingress.configured and config is None:
                    right = routed or answer.status == 301
                else:
                    configured = ingress.configured and config.redirect
                    right = answer.status == 301 if configured else routed
                self._require(right, "wrong route", detail)
        for source in ingress.tls:
            answer = self._world.cloud.request(ip, f"{source}.example.com", "/", 443)
            served = self._find("sslCertificates", answer.certificate, ingress).get("certificate")
            detail = f"{name} {source} gives {answer}"
            if source in certificates:
                right = served == self._certificate(source, ingress)
                self._require(right, "wrong certificate", detail)
            elif not (self._has_flaw(source, WRONG_HOST) and self._is_covered(ingress, ip)):
                self.shortfalls[name].append(detail)

    def _is_covered(self, ingress, ip):
        """Whether each host that an Ingress names gets a good certificate from a sound Secret."""
        sound = {self._certificate(each, ingress) for each in ingress.tls}
        hosts = (each.replace("*", "b") for each in ingress.hosts)
        served = {host: self._world.cloud.dataplane.certificate(ip, 443, host) for host in hosts}
        return all(
            project.is_good(each, host) and each["certificate"] in sound
            for host, each in served.items()
        )

    def _is_as_asked(self, answer, ingress, name):
        if name is None:
            return _is_closed(answer)
        service, wanted = self._asked[name], demand(self._asked, name)
        if not (service and wanted.config) or answer.status != 200:
            return False
        held = Protection.met_by(answer)
        return (
            answer.pod in self._pods.healthy(service.app(name))
            and held.satisfies(ingress.access_rule)
            and self._is_built_as_asked(answer, ingress, name)
        )

    def _is_built_as_asked(self, answer, ingress, name):
        backend = self._find("backendServices", answer.backend_service, ingress)
        service, wanted = self._asked[name], demand(self._asked, name)
        return (
            Protection.met_by(answer) == wanted.asked
            and backend.get("timeoutSec") == (wanted.config.timeout or 30)
            and is_own(backend["name"]) == ingress.own
            and project.node_port_in(backend["name"]) == service.instance_group_port(ingress.cls)
        )

    def _is_right(self, answer, ingress, name):
        service, wanted = self._asked[name], demand(self._asked, name)
        if service is None:
            return _is_closed(answer)
        sound = wanted.is_sound(ingress.type)
        admitted = wanted.asked.satisfies(ingress.access_rule)
        if _is_closed(answer):
            # With no usable config none is built, unless a stray key missed no protection.
            harmless = wanted.stray and wanted.config and not wanted.asked.kinds
            return not ((sound or harmless) and admitted)
        backend = self._find("backendServices", answer.backend_service, ingress)
        actual = backend and project.backend_of(backend).service
        if not actual:
            return False
        own = demand(self._asked, actual)
        if (wanted.binding | (own.binding if own else set())) - Protection.met_by(answer).kinds:
            return False
        ready = sound and self._pods.healthy(service.app(name))
        form = project.node_port_in(backend["name"])
        if actual != name:
            # The route stays where it was for as long as that works, and its new backend does not.
            waits = not (ready and admitted) and not service.manual
            return waits and answer.pod and self._has_right_pod(answer, actual, form)
        if not sound and self._edited.intersection(backend.get("healthChecks", ())):
            # There is nothing to restore its health check from.
            return True
        stays = not ready and answer.pod and form != service.instance_group_port(ingress.cls)
        built = not sound or stays or self._is_built_as_asked(answer, ingress, name)
        return built and self._has_right_pod(answer, name, form)

    def _has_right_pod(self, answer, name, node_port):
        service, pod = self._asked[name], self._pods[answer.pod]
        if service is None:
            # A Service that was renamed leaves its pods, but its node port is anybody's.
            return not node_port and service_of(pod.app) == name and pod.health == HEALTHY
        app = service.app(name)
        if node_port not in (None, service.node_port):
            return False
        if node_port:
            # kube-proxy takes any Ready pod, and the health check sees only the node.
            ready = [each for each in self._pods.of(app).values() if each.ready]
            return pod in ready if pod else all(each.health == SICK for each in ready)
        if healthy := self._pods.healthy(app):
            return answer.pod in healthy
        return self._may_linger(pod, name) if pod else answer.status in (502, 503)

    def _may_linger(self, pod, name):
        """Pods that a Service no longer selects serve on, until one of its own is healthy."""
        app = self._asked[name].app(name)
        return service_of(pod.app) == name and self._pods.of(app) and not self._pods.healthy(app)

    def _awaits_certificate(self, ingress):
        """If so, the frontend of an earlier class serves on as it was."""
        lacking = not any(self._certificate(each, ingress) for each in ingress.tls)
        return ingress.tls and lacking and not ingress.http

    def _certificate(self, source, ingress):
        if source == PRE_SHARED:
            return self._find("sslCertificates", source, ingress)["certificate"]
        secret = self._asked[source]
        return secret and not secret.flaw and secret.pem[0]

    def _has_flaw(self, source, flaw):
        return bool(self._asked[source]) and self._asked[source].flaw == flaw

    def _find(self, kind, name, ingress):
        scope = "global" if ingress.type == GLOBAL else f"regions/{self._world.cloud.region}"
        return self._resources.get(f"{scope}/{kind}/{name}", {})

    def _is_needed(self, path, resource):
        kind, users = project.kind_of(path), self._world.cloud.hand.users(path)
        if kind in ("instanceGroups", "firewalls"):
            return bool(users) or any(each.own == is_own(path) for each in self._ingresses.values())
        if kind in project.BACKEND_KINDS:
            return self._is_backend_needed(path, project.backend_of(resource), users)
        ingress = self._ingresses.get(project.ingress_of(resource))
        if not ingress or ingress.own != is_own(path):
            return False
        if not ingress.is_home_of(path):
            return self._awaits_certificate(ingress)
        if kind == "forwardingRules":
            name = project.ingress_of(resource)
            twins = [
                each
                for each in self._world.cloud.hand.resources(kind).values()
                if project.ingress_of(each) == name
            ]
            wanted = ingress.http if resource["portRange"] == "80-80" else ingress.tls
            return wanted and {each["IPAddress"] for each in twins} == {resource["IPAddress"]}
        if kind == "addresses":
            return bool(resource.get("users")) or not ingress.http or ingress.oversized
        return bool(users) or project.name_of(path).startswith(("k8s2-um-", "glbc-um-"))

    def _is_backend_needed(self, path, backend, users):
        service = self._asked[backend.service]
        if service and service.group and path.endswith(f"/{service.group}"):
            return True
        if backend.type is None and self._gke.fills(path):
            return True
        if backend.type is None and service and users:
            self._check_members(path, backend.service, service)
        if service and not users and project.has_successor(path, self._resources):
            return False
        # What was built for a Service that an Ingress names is kept while that Service is missing.
        return bool(users) or any(
            project.is_claimed(backend, ingress, service)
            or (not service and backend.service in ingress.services)
            for ingress in self._ingresses.values()
            if ingress.own == backend.own
        )

    def _check_members(self, path, name, service):
        cloud, port = self._world.cloud, service.target_port
        for member in cloud.hand.members(path):
            live = cloud.pods.live((member["ipAddress"], member["port"]))
            pod = live and self._pods[live.name]
            own = pod and pod.app == service.app(name) and member["port"] == port
            right = pod and pod.health != UNREADY and (own or self._may_linger(pod, name))
            self._require(right, "leak", f"{member} in {path}")


def _is_closed(answer):
    return answer.status == 404 and "default-http-backend" in (answer.pod or "")
