"""Links to and from Certificate Manager read back in several forms, and with a project number."""

from aiogce.refs import Json, Ref


def canonical(link: str, project: str) -> str:
    """Such links never cross projects, so the number can only be that of `project`."""
    ref = Ref.parse(link)
    return ref._replace(project=project).link if ref else link


def with_canonical_links(reply: Json, project: str) -> Json:
    """A target HTTPS proxy, or a page of them, with one form of link to Certificate Manager."""

    def tidy(link: str) -> str:
        ref = Ref.parse(link)
        return canonical(link, project) if ref and ref.in_certificate_manager else link

    changes: Json = {}
    if "items" in reply:
        changes["items"] = [with_canonical_links(each, project) for each in reply["items"]]
    if "certificateMap" in reply:
        changes["certificateMap"] = tidy(reply["certificateMap"])
    if "sslCertificates" in reply:
        changes["sslCertificates"] = [*map(tidy, reply["sslCertificates"])]
    return reply | changes
