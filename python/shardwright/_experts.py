"""The experts of a transformers model, in the form that the library recognises."""

import contextlib
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

UNBALANCED = (
    "The setting output_router_logits was not read, so the step has no load-balancing loss. To "
    "include it, give shardwright.plan the module, and example_inputs with labels."
)


@contextlib.contextmanager
def overridden(model: Any, setting: str, value: object) -> Iterator[list[object]]:
    """Changes a setting in each of the model's configurations that has it. Gives the old values."""
    configs = (getattr(part, "config", None) for part in model.modules())
    old = [(one, getattr(one, setting)) for one in configs if hasattr(one, setting)]
    with contextlib.ExitStack() as undo:
        for config, before in old:
            undo.callback(setattr, config, setting, before)
            setattr(config, setting, value)
        yield [before for _, before in old]


def gathered(model: Any) -> contextlib.AbstractContextManager[object]:
    """Each of a token's choices gathers its expert's weights, which a trace never really does.

    The other forms loop over the experts that were chosen, or sort the tokens by expert.
    """
    return overridden(model, "_experts_implementation_internal", "batched_mm")


def has_labels(model: Any, inputs: Any) -> bool:
    if not isinstance(inputs, Mapping):
        given = inputs if isinstance(inputs, tuple | list) else (inputs,)
        inputs = dict(zip(inspect.signature(model.forward).parameters, given, strict=False))
    return inputs.get("labels") is not None


@contextlib.contextmanager
def logits_first(model: Any, has_labels: bool) -> Iterator[dict[str, str]]:
    """Gives warnings, by topic.

    Without labels, the load-balancing loss would be the first output, and be taken for the loss.
    """
    if has_labels:
        yield {}
        return
    with overridden(model, "output_router_logits", False) as old:
        yield {"output_router_logits": UNBALANCED} if any(old) else {}
