"""What the program of `export --to torch-program` runs on. See src/export/pytorch."""

# Each of these adds its kernels to the table.
from . import along, attention, indexing, maps, products, ring, rows, scans, windows  # noqa: F401
from .description import Channel, Constant, Input, Loss, Output, Program, Stage, Weight, operator
from .dispatch import Exchange
from .fused import Call, Fused, Source, own_call
from .kernel import add, add_into
from .layouts import Axis, Cut, Layout
from .moves import Move, start
from .runner import Runner, attach
from .storage import Storage, Widening

__all__ = [
    "Axis",
    "Call",
    "Channel",
    "Constant",
    "Cut",
    "Exchange",
    "Fused",
    "Input",
    "Layout",
    "Loss",
    "Move",
    "Output",
    "Program",
    "Runner",
    "Source",
    "Stage",
    "Storage",
    "Weight",
    "Widening",
    "add",
    "add_into",
    "attach",
    "operator",
    "own_call",
    "start",
]
