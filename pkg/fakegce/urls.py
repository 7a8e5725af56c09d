"""What a load balancer makes of a URL: its clean-up, rewrites and redirects."""

import re
from dataclasses import replace

from fakegce.errors import Json
from fakegce.kinds import path_templates
from fakegce.kinds.route_actions import REDIRECT_STATUSES
from fakegce.routing import Route
from fakegce.traffic import Answer, Visit


def cleaned(visit: Visit) -> Visit | Answer:
    """The request that the global load balancer routes, or the answer that it gives instead."""
    if "#" in visit.target:
        return Answer(400, reason="the URL has a fragment")
    path = re.sub(r"[/\\]+", "/", visit.path)
    if ".." in path.split("/"):
        location = f"{visit.scheme}://{visit.host}{_resolved(path)}{visit.query}"
        return Answer(302, location=location, reason="redirect")
    return replace(visit, target=path + visit.query)


def rewritten(route: Route, visit: Visit) -> Visit:
    if not (rewrite := route.action.get("urlRewrite")):
        return visit
    path = visit.path
    if prefix := rewrite.get("pathPrefixRewrite"):
        # To Envoy, a default is a rule with the prefix "/".
        path = prefix + path.removeprefix(route.matched or "/")
    elif template := rewrite.get("pathTemplateRewrite"):
        found = path_templates.pattern(route.template).fullmatch(path)
        path = template.format_map(found.groupdict() if found else {})
    elif regex := rewrite.get("regexRewrite"):
        path = re.sub(regex["pathPattern"], regex["pathSubstitution"], path)
    original = {
        "x-envoy-original-path": visit.target,
        "x-client-request-url": f"{visit.scheme}://{visit.host}{visit.target}",
    }
    host, headers = rewrite.get("hostRewrite", visit.host), {**visit.headers, **original}
    return replace(visit, host=host, target=path + visit.query, headers=headers)


def redirected(redirect: Json, matched: str, visit: Visit, *, name_port: bool) -> Answer:
    """With `name_port`, a redirect to HTTPS spells out port 443."""
    scheme, host, path = visit.scheme, visit.host, visit.path
    if redirect.get("httpsRedirect"):
        scheme, host = "https", host.removesuffix(":80")
        host += ":443" if name_port and ":" not in host else ""
    if "prefixRedirect" in redirect:
        path = redirect["prefixRedirect"] + path.removeprefix(matched)
    location = "{}://{}{}{}".format(
        scheme,
        redirect.get("hostRedirect", host),
        redirect.get("pathRedirect", path),
        "" if redirect.get("stripQuery") else visit.query,
    )
    code = redirect.get("redirectResponseCode", "MOVED_PERMANENTLY_DEFAULT")
    return Answer(REDIRECT_STATUSES[code], location=location, reason="redirect")


def _resolved(path: str) -> str:
    kept: list[str] = []
    for segment in path.split("/")[1:]:
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    if path.endswith(("/..", "/.")):
        kept.append("")
    return "/" + "/".join(kept)
