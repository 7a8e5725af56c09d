"""The metadata server of a node, and the tokens that it issues."""

import secrets

from aiohttp import web

from fakegce.cloud import Cloud
from fakegce.errors import Json
from fakegce.gke import GkeCluster
from fakegce.links import PROJECT_NUMBER

_FLAVOR = {"Metadata-Flavor": "Google"}


class Metadata:
    def __init__(self, cloud: Cloud) -> None:
        self.workload_identity = False
        """Answer like GKE's metadata server, which hides the node's network and tags."""
        self.cluster: GkeCluster | None = None
        self.tags: list[str] = []
        self.starting: dict[str, int] = {}
        """For paths that end in each key, how many more requests get no answer."""
        self.token_lifetime = 3600
        self.tokens_issued = 0
        self._cloud = cloud
        self._expiries: dict[str, float] = {}

    def issue_token(self) -> str:
        token = f"fake-{secrets.token_hex(16)}"
        self._expiries[token] = self._cloud.clock() + self.token_lifetime
        self.tokens_issued += 1
        return token

    def revoke_tokens(self) -> None:
        """Expire every token now, sooner than its holder expects."""
        self._expiries.clear()

    def accepts(self, token: str) -> bool:
        return token in self._expiries and self._cloud.clock() < self._expiries[token]

    async def handle(self, request: web.Request) -> web.Response:
        if request.headers.get("Metadata-Flavor") != "Google":
            return web.Response(status=403, text="Missing Metadata-Flavor header.", headers=_FLAVOR)
        for ending, left in self.starting.items():
            if left and request.path.endswith(ending):
                self.starting[ending] -= 1
                if request.transport:
                    request.transport.abort()
                return web.Response(status=503)
        value = self._lookup(request.match_info.get("path", "").strip("/"))
        if value is None:
            return web.Response(status=404, text="Not found.", headers=_FLAVOR)
        if isinstance(value, str):
            return web.Response(text=value, headers=_FLAVOR)
        return web.json_response(value, headers=_FLAVOR)

    def _lookup(self, path: str) -> object:
        cloud = self._cloud
        # Given a gserviceaccount.com address, google-auth would look it up at Google.
        email = f"controller@{cloud.project}.invalid"
        account = "instance/service-accounts/default"
        path = path.replace(email, "default")
        if path == f"{account}/token":
            token = self.issue_token()
            return {
                "access_token": token,
                "expires_in": self.token_lifetime,
                "token_type": "Bearer",
            }
        scopes = ["https://www.googleapis.com/auth/cloud-platform"]
        values: Json = {
            "": "computeMetadata/",
            "project/project-id": cloud.project,
            "project/numeric-project-id": PROJECT_NUMBER,
            "instance/zone": f"projects/{PROJECT_NUMBER}/zones/{cloud.zones[0]}",
            account: {"aliases": ["default"], "email": email, "scopes": scopes},
            f"{account}/email": email,
        }
        for name, value in cloud.gke.attributes(self.cluster).items() if self.cluster else ():
            values[f"instance/attributes/{name}"] = value
        if not self.workload_identity:
            # The real server gives the project's number here too, never its ID.
            owner = PROJECT_NUMBER if cloud.network_project == cloud.project else "210987654321"
            values["instance/network-interfaces/0/network"] = f"projects/{owner}/networks/default"
            values["instance/tags"] = self.tags
        return values.get(path)
