"""Which certificate a proxy presents for a server name."""

from typing import NamedTuple

from fakegce.certificate_manager.kinds import slot
from fakegce.certificate_manager.views import is_active
from fakegce.errors import Json
from fakegce.kinds.certificates import names_for
from fakegce.links import Ref, parse
from fakegce.store import Store


class Handshake(NamedTuple):
    certificate: Json
    primary: bool = False
    """The certificate came from the primary entry of a certificate map."""


def shake(store: Store, proxy: Json, sni: str) -> Handshake | None:
    """None if the handshake fails. A proxy with a certificate map ignores its own list."""
    names = names_for(sni.lower()) if sni else ()
    if link := proxy.get("certificateMap"):
        return _from_map(store, parse(link), names)
    links = proxy.get("sslCertificates", ())
    usable = _usable(store, links)
    managed = links and parse(links[0]).in_certificate_manager
    for name in names:
        for each in usable[::-1] if managed and store.quirks.last_certificate_wins_tie else usable:
            by_common_name = managed and name == each.get("commonName")
            if by_common_name or name in each.get("subjectAlternativeNames", ()):
                return Handshake(each)
    return Handshake(usable[0]) if usable else None


def _from_map(store: Store, certificate_map: Ref, names: tuple[str, ...]) -> Handshake | None:
    if store.propagated(certificate_map) is None:
        return None
    for hostname in (*names, ""):
        entry = store.propagated(slot(certificate_map, hostname))
        if entry and is_active(store, entry):
            best = min(_usable(store, entry["certificates"]), key=_preference, default=None)
            return Handshake(best, primary=not hostname) if best else None
    return None


def _usable(store: Store, links: list[str]) -> list[Json]:
    known = (store.propagated(parse(link)) for link in links)
    return [each for each in known if each and "privateKey" in each]


def _preference(certificate: Json) -> tuple[bool, int]:
    """ECDSA comes first, and then the smaller certificate."""
    return certificate["keyAlgorithm"] != "ECDSA", len(certificate["certificate"])
