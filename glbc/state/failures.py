"""Turns whatever a task raises into a failure of that task alone, to be reported and retried."""

import logging

from aiogce.errors import CloudError

log = logging.getLogger(__name__)


def as_failure(error: Exception, doing: str) -> CloudError:
    """The error as a CloudError. Any other exception is a bug, and is logged with its traceback."""
    if isinstance(error, CloudError):
        return error
    log.error("%s raised", doing, exc_info=error)
    return CloudError(f"internal error ({type(error).__name__}); see the log")
