"""`urlMaps.validate`: the checks of a write, with nothing written."""

from fakegce import errors
from fakegce.errors import ApiError, Json
from fakegce.kinds import url_maps
from fakegce.request import Request, check_choice, check_name
from fakegce.writes import pruned, well_typed

_LOAD_ERRORS = ("invalid", "required", "fieldSizeTooLarge", "notFound")


def validate(request: Request) -> Json:
    if "resource" not in request.body:
        raise errors.required("resource")
    schemes = [] if request.ref.region else request.body.get("loadBalancingSchemes", [])
    for scheme in schemes:
        check_choice("loadBalancingSchemes", scheme, ("EXTERNAL", "EXTERNAL_MANAGED"))
    try:
        with well_typed():
            body = {"name": request.ref.name} | pruned(request.body["resource"])
            check_name("name", body["name"])
            url_maps.build(request, body, None, schemes)
    except ApiError as error:
        if error.reason not in _LOAD_ERRORS:
            raise
        return {"result": {"loadSucceeded": False, "loadErrors": [str(error)]}}
    usage = {"units": str(url_maps.units(body))}
    return {"result": {"loadSucceeded": True, "testPassed": True, "quotaUsage": usage}}
