"""The errors that the API gives, in a reply or in a failed operation."""

import re
from http import HTTPStatus
from typing import Any

Json = dict[str, Any]

_OPERATION_CODES = {
    "notFound": "RESOURCE_NOT_FOUND",
    "alreadyExists": "RESOURCE_ALREADY_EXISTS",
    "invalid": "INVALID_FIELD_VALUE",
    "backendError": "INTERNAL_ERROR",
}


class ApiError(Exception):
    """A refusal. With `late`, the call is accepted and its operation fails."""

    def __init__(
        self,
        status: int,
        reason: str,
        *messages: str,
        domain: str = "global",
        info: str | None = None,
        quota: Json | None = None,
        late: bool = False,
    ) -> None:
        self.messages = messages or (reason,)
        super().__init__(self.messages[0])
        self.status = status
        self.reason = reason
        self.domain = domain
        self.info = info
        self.quota = quota
        self.late = late

    def reply(self) -> Json:
        entries = [
            {"message": message, "domain": self.domain, "reason": self.reason}
            for message in self.messages
        ]
        error: Json = {"code": self.status, "message": str(self), "errors": entries}
        if self.status == HTTPStatus.UNAUTHORIZED:
            error["status"] = "UNAUTHENTICATED"
        if self.info:
            kind = "type.googleapis.com/google.rpc.ErrorInfo"
            error["details"] = [{"@type": kind, "reason": self.info, "domain": "googleapis.com"}]
        return {"error": error}

    def operation_fields(self) -> Json:
        code = _OPERATION_CODES.get(self.reason) or re.sub("(?=[A-Z])", "_", self.reason).upper()
        entry: Json = {"code": code, "message": str(self)}
        if self.quota:
            entry["errorDetails"] = [{"quotaInfo": self.quota}]
        return {
            "error": {"errors": [entry]},
            "httpErrorStatusCode": self.status,
            "httpErrorMessage": HTTPStatus(self.status).phrase.upper(),
        }


def not_found(path: object = "resource") -> ApiError:
    return ApiError(404, "notFound", f"The resource '{path}' was not found")


def already_exists(path: object = "resource") -> ApiError:
    return ApiError(409, "alreadyExists", f"The resource '{path}' already exists")


def not_ready(path: object = "resource") -> ApiError:
    return ApiError(400, "resourceNotReady", f"The resource '{path}' is not ready")


def in_use(kind: str, path: object, user: object, *, late: bool = False) -> ApiError:
    message = f"The {kind} resource '{path}' is already being used by '{user}'"
    return ApiError(400, "resourceInUseByAnotherResource", message, late=late)


def stale_fingerprint() -> ApiError:
    return ApiError(412, "conditionNotMet", "Invalid fingerprint.")


def required(field: str) -> ApiError:
    return ApiError(400, "required", f"Required field 'resource.{field}' not specified")


def invalid(field: str = "name", value: object = "", why: str = "") -> ApiError:
    return ApiError(400, "invalid", f"Invalid value for field 'resource.{field}': '{value}'. {why}")


def too_large(field: str, limit: int, size: int, unit: str = "element(s)") -> ApiError:
    message = (
        f"Value for field 'resource.{field}' is too large: "
        f"maximum size {limit} {unit}; actual size {size}."
    )
    return ApiError(413, "fieldSizeTooLarge", message)


def rate_limited(metric: str = "Requests", status: int = 403) -> ApiError:
    message = (
        f"Quota exceeded for quota metric '{metric}' and limit '{metric} per minute' "
        "of service 'compute.googleapis.com'."
    )
    return ApiError(
        status, "rateLimitExceeded", message, domain="usageLimits", info="RATE_LIMIT_EXCEEDED"
    )


def too_many_operations() -> ApiError:
    info = "CONCURRENT_OPERATIONS_QUOTA_EXCEEDED"
    return ApiError(
        403, "rateLimitExceeded", "Rate Limit Exceeded", domain="usageLimits", info=info
    )


def quota_exceeded(
    metric: str = "BACKEND_SERVICES", limit: int = 5, region: str = "", *, late: bool = False
) -> ApiError:
    where = f"in region {region}" if region else "globally"
    quota = {
        "metricName": f"compute.googleapis.com/{metric.lower()}",
        "limitName": f"{metric.replace('_', '-')}-per-project",
        "limit": limit,
        "dimensions": {"region": region} if region else {"global": "global"},
    }
    message = f"Quota '{metric}' exceeded. Limit: {limit:.1f} {where}."
    return ApiError(403, "quotaExceeded", message, domain="usageLimits", quota=quota, late=late)


def forbidden(*permissions: str, path: object = "resource") -> ApiError:
    messages = (f"Required '{permission}' permission for '{path}'" for permission in permissions)
    return ApiError(403, "forbidden", *messages)


def unauthenticated(reason: str = "authError") -> ApiError:
    return ApiError(401, reason, "Request had invalid authentication credentials.")


def internal() -> ApiError:
    return ApiError(500, "internalError", "Internal error. Please try again.")


def unavailable() -> ApiError:
    return ApiError(503, "backendError", "The service is unavailable. Please try again.")
