"""Plan how to split a model across devices, and prove the plan right.

plan = shardwright.plan("model.onnx", cluster="h100:8", dim={"batch": 64}, train=True)
print(plan.step_time_s)
plan.save("plan.json")
"""

import importlib as _importlib
from types import ModuleType as _ModuleType

from ._errors import Error, InputError, MachineError, MissingExtraError, UnmetError
from ._library import version as _version
from ._plan import Plan, Record, load, plan
from ._rules import add_rule
from ._sizing import serve, sweep

__all__ = [
    "Error",
    "InputError",
    "MachineError",
    "MissingExtraError",
    "UnmetError",
    "Plan",
    "Record",
    "add_rule",
    "load",
    "plan",
    "serve",
    "sweep",
]
__version__ = _version()


def __getattr__(name: str) -> _ModuleType:
    """The frameworks are imported on first use."""
    if name not in ("jax", "torch"):
        raise AttributeError(f"module 'shardwright' has no attribute '{name}'")
    return _importlib.import_module(f"shardwright.{name}")
