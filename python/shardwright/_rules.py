"""What the user has said of custom operators."""

import re
import string
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ._errors import InputError

TERMS = r"(\.\.\.)?[a-zA-Z]*(,(\.\.\.)?[a-zA-Z]*)*"


@dataclass(frozen=True)
class Equation:
    text: str
    flops: float | None

    def entry(self, inputs: list[int], results: list[int]) -> dict[str, Any]:
        """For a call whose tensors have these ranks: a letter for each axis of each."""
        terms = [side.split(",") for side in self.text.split("->")]
        if [len(side) for side in terms] != [len(inputs), len(results)]:
            raise InputError(
                f"has {len(inputs)} tensors and gives {len(results)}, unlike its rule '{self.text}'"
            )
        spare = "".join(letter for letter in string.ascii_lowercase if letter not in self.text)

        def spelt(term: str, rank: int) -> str:
            hidden = rank - len(term.lstrip("."))
            if not 0 <= hidden <= len(spare) * term.startswith("."):
                raise InputError(f"has a tensor of {rank} axes for '{term}' in '{self.text}'")
            return spare[:hidden][::-1] + term.lstrip(".")

        entry: dict[str, Any] = {
            "inputs": list(map(spelt, terms[0], inputs)),
            "results": list(map(spelt, terms[1], results)),
        }
        return entry if self.flops is None else entry | {"flops": self.flops}


RULES: dict[str, Equation | Callable[..., Any]] = {}


def rule_of(op: Any) -> Equation | Callable[..., Any] | None:
    return RULES.get(op.name()) or RULES.get(op.name().partition(".")[0])


def add_rule(operator: Any, rule: str | Callable[..., Any], *, flops: float | None = None) -> None:
    """Says how a custom PyTorch operator is split, in the models that are planned from now on.

    `operator` is a name such as "mine::twist", or the operator itself. `rule` is a function of its
    arguments that computes the same with standard operators; or an equation, as for einsum, with a
    term for each tensor. There a capital is an axis that is never split, and a small letter that
    no result has is summed over. `flops` is the work at each point of all the equation's axes.

        add_rule("mine::fused_norm", "...D,D->...D", flops=4)
    """
    names = (getattr(operator, key, None) for key in ("_qualname", "_qualified_op_name", "_name"))
    name = next(filter(None, names), operator)
    if not isinstance(name, str) or not re.fullmatch(r"\w+::[\w.]+", name):
        raise InputError(f"an operator is named like 'mine::twist', not {operator!r}")
    if flops is not None and (callable(rule) or not 0 <= flops < 1e15):
        raise InputError("flops goes with an equation, and is a number that is not negative")
    if callable(rule):
        RULES[name] = rule
    elif isinstance(rule, str) and re.fullmatch(f"{TERMS}->{TERMS}", text := rule.replace(" ", "")):
        RULES[name] = Equation(text, flops)
    else:
        raise InputError(f"a rule is a function, or an equation like '...k,nk->...n', not {rule!r}")
