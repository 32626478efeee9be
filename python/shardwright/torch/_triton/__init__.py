"""What a program runs on under Triton: its generated kernels' launcher, and the routines whose
sizes depend on data. Only a rank that uses them imports this."""

from .copies import dense
from .experts import Experts
from .launch import Launcher
from .loss import CrossEntropy

ROWS = {"cross_entropy": CrossEntropy, "routed_mlp": Experts, "experts": Experts}

__all__ = ["ROWS", "Launcher", "dense"]
