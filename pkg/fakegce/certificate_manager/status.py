"""Certificate Manager's errors, which carry a gRPC status and no list of reasons."""

from fakegce.errors import ApiError, Json

_SERVICE = "certificatemanager.googleapis.com"
_CODES = {
    "INVALID_ARGUMENT": (3, 400),
    "DEADLINE_EXCEEDED": (4, 504),
    "NOT_FOUND": (5, 404),
    "ALREADY_EXISTS": (6, 409),
    "PERMISSION_DENIED": (7, 403),
    "RESOURCE_EXHAUSTED": (8, 429),
    "FAILED_PRECONDITION": (9, 400),
    "ABORTED": (10, 409),
    "INTERNAL": (13, 500),
    "UNAVAILABLE": (14, 503),
    "UNAUTHENTICATED": (16, 401),
}
_BY_REASON = {
    "conditionNotMet": "ABORTED",
    "quotaExceeded": "RESOURCE_EXHAUSTED",
    "rateLimitExceeded": "RESOURCE_EXHAUSTED",
    "resourceInUseByAnotherResource": "FAILED_PRECONDITION",
    "resourceNotReady": "ABORTED",
}
_BY_HTTP_STATUS = {http: name for name, (_, http) in reversed(_CODES.items())}


class Status(ApiError):
    """A refusal whose reason is the name of a gRPC code."""

    def __init__(self, name: str, message: str, *details: Json) -> None:
        super().__init__(_CODES[name][1], name, message)
        self.details = {"details": list(details)} if details else {}

    def reply(self) -> Json:
        error = {"code": self.status, "message": str(self), "status": self.reason}
        return {"error": error | self.details}

    def operation_error(self) -> Json:
        return {"code": _CODES[self.reason][0], "message": str(self), **self.details}


def of(error: ApiError) -> Status:
    """Any refusal or injected fault, as this API would give it."""
    if isinstance(error, Status):
        return error
    other = "UNAVAILABLE" if error.status >= 500 else "INVALID_ARGUMENT"
    name = _BY_REASON.get(error.reason) or _BY_HTTP_STATUS.get(error.status, other)
    if name == "INVALID_ARGUMENT":
        return bad_request("", str(error))
    if error.reason == "quotaExceeded":
        return quota_exceeded(str(error))
    return Status(name, str(error), *([_info(error.info)] if error.info else []))


def bad_request(field: str, why: str, message: str = "") -> Status:
    detail = _detail("BadRequest", fieldViolations=[{"field": field, "description": why}])
    return Status("INVALID_ARGUMENT", message or why, detail)


def require(holds: object, field: str, why: str) -> None:
    if not holds:
        raise bad_request(field, why)


def not_found(name: object) -> Status:
    return Status("NOT_FOUND", f"Resource '{name}' was not found")


def already_exists(name: object) -> Status:
    return Status("ALREADY_EXISTS", f"Resource '{name}' already exists")


def busy(name: object) -> Status:
    return Status("ABORTED", f"Another operation on '{name}' is running")


def in_use(message: str, user: object) -> Status:
    violation = {"type": "RESOURCE_STILL_IN_USE", "subject": str(user), "description": message}
    detail = _detail("PreconditionFailure", violations=[violation])
    return Status("FAILED_PRECONDITION", message, detail)


def rate_limited() -> Status:
    message = (
        "Quota exceeded for quota metric 'Requests' and limit 'Requests per minute' "
        f"of service '{_SERVICE}'."
    )
    return Status("RESOURCE_EXHAUSTED", message, _info("RATE_LIMIT_EXCEEDED"))


def quota_exceeded(message: str) -> Status:
    detail = _detail("QuotaFailure", violations=[{"description": message}])
    return Status("RESOURCE_EXHAUSTED", message, detail)


def disabled(project: str) -> Status:
    message = (
        f"Certificate Manager API has not been used in project {project} before or it is disabled."
    )
    return Status("PERMISSION_DENIED", message, _info("SERVICE_DISABLED"))


def _info(reason: str) -> Json:
    about = {"service": _SERVICE}
    return _detail("ErrorInfo", reason=reason, domain="googleapis.com", metadata=about)


def _detail(kind: str, **fields: object) -> Json:
    return {"@type": f"type.googleapis.com/google.rpc.{kind}", **fields}
