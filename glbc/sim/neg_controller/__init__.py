"""Stands in for GKE's NEG controller. It shares no code with glbc, and so none of its mistakes."""

from glbc.sim.neg_controller.actor import Write
from glbc.sim.neg_controller.process import INGRESS_LOCK, NEG_LOCK, NegController

__all__ = ["INGRESS_LOCK", "NEG_LOCK", "NegController", "Write"]
