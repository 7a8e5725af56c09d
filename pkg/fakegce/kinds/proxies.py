"""Target proxies, and the policies that can be put in front of traffic."""

from fakegce import errors
from fakegce.errors import Json
from fakegce.kinds import chains
from fakegce.request import Request, check_size, check_unique, fill


def build_http(request: Request, body: Json, old: Json | None) -> None:
    _use_url_map(request, body, body.get("urlMap"))


def build_https(request: Request, body: Json, old: Json | None) -> None:
    fill(body, tlsEarlyData="DISABLED")
    if request.store.quirks.echo_defaults:
        fill(body, quicOverride="NONE")
    _use_url_map(request, body, body.get("urlMap"))
    _use_certificates(request, body, body.get("sslCertificates"))
    _use_ssl_policy(request, body, body.get("sslPolicy"))


def build_ssl_policy(request: Request, body: Json, old: Json | None) -> None:
    fill(body, profile="COMPATIBLE", minTlsVersion="TLS_1_0")


def build_security_policy(request: Request, body: Json, old: Json | None) -> None:
    fill(body, type="CLOUD_ARMOR")


def set_url_map(request: Request, body: Json) -> None:
    _use_url_map(request, body, request.body.get("urlMap"))


def set_ssl_certificates(request: Request, body: Json) -> None:
    _use_certificates(request, body, request.body.get("sslCertificates"))


def set_ssl_policy(request: Request, body: Json) -> None:
    _use_ssl_policy(request, body, request.body.get("sslPolicy"))


def _use_url_map(request: Request, body: Json, link: str | None) -> None:
    url_map = request.use_sibling("urlMap", link, "urlMaps")
    chains.check_proxy(request.store, request.ref, url_map.latest)
    body["urlMap"] = url_map.ref.link


def _use_certificates(request: Request, body: Json, links: list[str] | None) -> None:
    if not links:
        raise errors.required("sslCertificates")
    check_size("sslCertificates", links, 15)
    body["sslCertificates"] = [
        request.use_sibling("sslCertificates", link, "sslCertificates", verb="get").ref.link
        for link in links
    ]
    check_unique("sslCertificates", body["sslCertificates"])


def _use_ssl_policy(request: Request, body: Json, link: str | None) -> None:
    body.pop("sslPolicy", None)
    if link:
        body["sslPolicy"] = request.use_sibling("sslPolicy", link, "sslPolicies").ref.link
