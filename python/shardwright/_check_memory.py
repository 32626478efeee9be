"""The command `check-memory`."""

import json

from ._errors import UnmetError, needs_extra
from ._plan import load

GIB = 2**30


def run(path: str, as_json: bool) -> None:
    """UnmetError, once the figures are printed, if a stage is over the limit."""
    plan = load(path)
    with needs_extra("torch", "check-memory"):
        from .torch import _memory, _plans
    program = _plans.program_of(plan)
    peaks = [_memory.stage_peak(program, stage) for stage in range(plan.stages)]
    peak, planned, limit = max(peaks), plan.peak_memory_bytes, plan.memory_limit_bytes
    if as_json:
        figures = {"peak_memory_bytes": planned, "memory_limit_bytes": limit, "fits": peak <= limit}
        print(json.dumps({"counted_peak_bytes": peak, "stage_peak_bytes": peaks} | figures))
    else:
        for stage, own in enumerate(peaks if plan.stages > 1 else ()):
            print(f"{f'Stage {stage}':10}{own / GIB:8.2f} GiB")
        print(f"{'Counted':10}{peak / GIB:8.2f} GiB, {peak / planned - 1:+.1%} on the plan")
        print(f"{'Planned':10}{planned / GIB:8.2f} GiB\n{'Limit':10}{limit / GIB:8.2f} GiB")
        if plan._target:
            print(f"This is the plan's own program, and not what --for {plan._target} exports.")
    if peak > limit:
        raise UnmetError(
            f"stage {peaks.index(peak)} is {(peak - limit) / GIB:.2f} GiB over the limit"
        )
