"""Drives tests/tools/moves.c."""

import os

import pytest
from evaluate_tool import TOOL
from ranks import mpiexec

MOVES = TOOL.with_name("moves")


@pytest.mark.parametrize("ranks", [4, 6])
def test_reshardings_deliver_every_element_and_send_the_priced_bytes(ranks: int) -> None:
    result = mpiexec(ranks, [MOVES])
    assert result.returncode == 0, result.stderr
    seen = dict(line.split() for line in result.stdout.splitlines())
    assert len(seen) == 7 and "0" not in seen.values()


@pytest.mark.skipif("SW_LARGE" not in os.environ, reason="takes 5 GB; `make test-large` runs it")
def test_a_count_past_two_to_the_31_is_gathered() -> None:
    result = mpiexec(2, [MOVES, "large"])
    assert (result.returncode, result.stdout) == (0, "2050 of 2050 rows\n"), result.stderr
