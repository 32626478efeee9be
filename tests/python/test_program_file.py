"""An .aten file of format 1, and its plan, open without PyTorch."""

from command import figures, run
from evaluate_tool import ROOT

PLAN = ROOT / "tests" / "data" / "program-v1.json"


def test_a_saved_program_keeps_its_graph() -> None:
    """It is a Llama of two layers, with 12 tokens, and 8 for each width."""
    priced = figures("price", PLAN)
    assert priced["parameters"] == 2 * 12 * 8 + 8 + 2 * (7 * 8 * 8 + 2 * 8)
    assert priced["warnings"] == []
    run("verify", PLAN.with_suffix(".aten"), "--plan", PLAN)
