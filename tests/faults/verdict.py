"""What must hold once faults have stopped and the controller has had time to recover."""

from tests.faults import project, router
from tests.faults.manifests import (
    FRONTEND_CONFIG,
    GLOBAL,
    INGRESSES,
    PRE_SHARED,
    BackendConfig,
)


class Verdict:
    def __init__(self, world, asked, invariants):
        self._world, self._asked = world, asked
        self._foreign, self._require = invariants.foreign, invariants.require
        self._edited, self._unrecorded = invariants.edited, invariants.unrecorded
        self._resources = world.cloud.hand.resources()
        self._ingresses = {n: asked[n] for n in INGRESSES if asked[n] and asked[n].ours}

    async def check(self):
        for name in INGRESSES:
            found = await self._world.kube.find("Ingress", name)
            if name in self._ingresses:
                await self._check_ingress(name, self._ingresses[name])
            elif found:
                let_go = self._asked[name] and not found["metadata"].get("finalizers")
                self._require(let_go, "Ingress not released", name)
        for path, resource in self._resources.items():
            self._require(path in self._foreign or self._is_needed(path, resource), "leak", path)
        for path, made in self._foreign.items():
            now = self._resources.get(path, {})
            kept = all(now.get(key) == made[key] for key in made.keys() - {"status"})
            self._require(kept, "foreign resource touched", path)

    async def _check_ingress(self, name, ingress):
        ip = await self._world.address(name) or ""
        rules = self._world.cloud.hand.resources("forwardingRules")
        if self._awaits_certificate(ingress) and any(
            project.ingress_of(rule) == name and not ingress.is_home_of(path)
            for path, rule in rules.items()
        ):
            return
        certificates = [each for each in ingress.tls if self._certificate(each, ingress)]
        if (named := ingress.address_name(name)) and (ingress.http or certificates):
            wanted = self._find("addresses", named, ingress)["address"]
            self._require(ip == wanted, "wrong IP", f"{name} has {ip}, not {wanted}")
        config = self._asked[FRONTEND_CONFIG]
        for port in (80, 443):
            for host, path in router.REQUESTS:
                answer = self._world.cloud.request(ip, host, path, port)
                routed = self._is_right(answer, ingress, router.destination(ingress, host, path))
                if not (ingress.http if port == 80 else ingress.tls):
                    right = answer.status == 0
                elif port == 443:
                    # While no source is usable, whatever certificate was served stays.
                    right = routed or (not certificates and answer.status == 0)
                elif ingress.configured and config is None:
                    right = routed or answer.status == 301
                else:
                    configured = ingress.configured and config.redirect
                    right = answer.status == 301 if configured else routed
                self._require(right, "wrong route", f"{name} {host}:{port}{path} gives {answer}")
        for source in certificates:
            answer = self._world.cloud.request(ip, f"{source}.example.com", "/", 443)
            served = self._find("sslCertificates", answer.certificate, ingress).get("certificate")
            right = served == self._certificate(source, ingress)
            self._require(right, "wrong certificate", f"{name} {source} gives {answer}")

    def _is_right(self, answer, ingress, name):
        service = self._asked[name]
        if service is None:
            return answer.status == 404 and "default-http-backend" in answer.pod
        config = self._asked[service.config] if service.config else BackendConfig()
        backend = self._find("backendServices", answer.backend_service, ingress)
        held = project.protections_of(backend)
        if config and config.suits(ingress.cls):
            if backend.get("selfLink") in self._unrecorded and not config.armor:
                # A fault came between attaching the policy and recording it, so it may stay. It
                # then passes for hand-set, and the route does not leave this kind of backend.
                stuck = project.node_port_in(backend["name"]) != service.instance_group_port(
                    ingress.cls
                )
                if stuck and "armor" in held:
                    return project.backend_of(backend).service == name
                held.discard("armor")
            form = service.instance_group_port(ingress.cls)
            if (held, backend.get("timeoutSec"), project.node_port_in(backend.get("name", ""))) != (
                config.protections,
                config.timeout or 30,
                form,
            ):
                return False
        elif answer.status == 404:
            # With no usable config, a backend that exists keeps its settings, and none is built.
            return True
        elif self._edited.intersection(backend.get("healthChecks", ())):
            # Nor is there anything to restore its health check from.
            return project.backend_of(backend).service == name
        if pods := self._world.pods(name):
            return answer.status == 200 and answer.pod in pods
        return answer.status == 502 and project.backend_of(backend).service == name

    def _awaits_certificate(self, ingress):
        """If so, the frontend of an earlier class serves on as it was."""
        lacking = not any(self._certificate(each, ingress) for each in ingress.tls)
        return ingress.tls and lacking and not ingress.http

    def _certificate(self, source, ingress):
        if source == PRE_SHARED:
            return self._find("sslCertificates", source, ingress)["certificate"]
        secret = self._asked[source]
        return secret and secret.valid and secret.pem[0]

    def _find(self, kind, name, ingress):
        scope = "global" if ingress.cls == GLOBAL else f"regions/{self._world.cloud.region}"
        return self._resources.get(f"{scope}/{kind}/{name}", {})

    def _is_needed(self, path, resource):
        kind, users = project.kind_of(path), self._world.cloud.hand.users(path)
        if kind in ("instanceGroups", "firewalls"):
            return bool(users or self._ingresses)
        if kind in project.BACKEND_KINDS:
            return self._is_backend_needed(path, project.backend_of(resource), users)
        ingress = self._ingresses.get(project.ingress_of(resource))
        if not ingress:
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
            return bool(resource.get("users")) or not ingress.http
        return bool(users) or "k8s2-um-" in path

    def _is_backend_needed(self, path, backend, users):
        service = self._asked[backend.service]
        if backend.cls is None and service and users:
            self._check_members(path, backend.service, service)
        # What was built for a Service that an Ingress names is kept while that Service is missing.
        return bool(users) or any(
            project.is_claimed(backend, ingress, service)
            or (not service and backend.service in ingress.services)
            for ingress in self._ingresses.values()
        )

    def _check_members(self, path, name, service):
        cloud, port = self._world.cloud, service.target_port
        for member in cloud.hand.members(path):
            pod = cloud.pods.live((member["ipAddress"], member["port"]))
            right = pod and pod.name in self._world.pods(name) and member["port"] == port
            self._require(right, "leak", f"{member} in {path}")
