"""Kubernetes APIs for tests: a small embedded one, and a launcher of the real one."""

from fakekube.admin import Admin
from fakekube.cluster import KUBE_SYSTEM_UID, Cluster
from fakekube.faults import FaultyLink
from fakekube.jaeger import Jaeger, run_jaeger
from fakekube.programs import ProgramError, find_program
from fakekube.real import RealCluster
from fakekube.remote import Access, Remote
from fakekube.server import serve
from fakekube.transport import ApiError, Json, Transport

__all__ = [
    "KUBE_SYSTEM_UID",
    "Access",
    "Admin",
    "ApiError",
    "Cluster",
    "FaultyLink",
    "Jaeger",
    "Json",
    "ProgramError",
    "RealCluster",
    "Remote",
    "Transport",
    "find_program",
    "run_jaeger",
    "serve",
]
