"""Fake Compute Engine and Certificate Manager APIs, and the load balancers that they describe.

`Cloud` does no I/O. `fakegce.server` puts its API on a socket, and `fakegce.front` its traffic.
"""

from fakegce import errors
from fakegce.cloud import Cloud
from fakegce.errors import ApiError
from fakegce.faults import Call, Rule
from fakegce.kinds.certificates import self_signed
from fakegce.pods import NOT_FOUND_BACKEND, Listener
from fakegce.recording import load_recording
from fakegce.settings import FAST, INSTANT, REALISTIC, Delays, Latency, Quirks, uniform
from fakegce.traffic import CLIENT_IP, Answer

__all__ = [
    "CLIENT_IP",
    "FAST",
    "INSTANT",
    "NOT_FOUND_BACKEND",
    "REALISTIC",
    "Answer",
    "ApiError",
    "Call",
    "Cloud",
    "Delays",
    "Latency",
    "Listener",
    "Quirks",
    "Rule",
    "errors",
    "load_recording",
    "self_signed",
    "uniform",
]
