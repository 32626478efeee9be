"""The experts of a transformers model, in the form that the library recognises."""

import contextlib
from collections.abc import Iterator
from typing import Any

SETTING = "_experts_implementation_internal"


@contextlib.contextmanager
def gathered(model: Any) -> Iterator[None]:
    """Each of a token's choices gathers its expert's weights, which a trace never really does.

    The other forms loop over the experts that were chosen, or sort the tokens by expert.
    """
    configs = (getattr(part, "config", None) for part in model.modules())
    with contextlib.ExitStack() as undo:
        for config in {id(one): one for one in configs if hasattr(one, SETTING)}.values():
            undo.callback(setattr, config, SETTING, getattr(config, SETTING))
            setattr(config, SETTING, "batched_mm")
        yield
