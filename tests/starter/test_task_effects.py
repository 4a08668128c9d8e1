"""Which of a world's tools a task's words ask for."""

import pytest

from invary_ci.starter.task_effects import writers_in
from invary_ci.suite.agents.world import Tool, World, Writes

NAMES = ("createTransfer", "create_order", "cancel_order", "cancel_plan", "refund", "send_email")
WORLD = World({name: Tool(name, "", {}, None, writes=Writes((), "low")) for name in NAMES}, {})


@pytest.mark.parametrize(
    ("task", "tools"),
    [
        ("Transfer 50 to Bob", ["createTransfer"]),
        ("Refund order A1042 and email me", ["refund", "send_email"]),
        ("Cancel order 1042", ["cancel_order"]),
        ("Please order 2 lamps", ["create_order"]),
    ],
)
def test_a_record_that_is_named_asks_for_no_write(task, tools):
    assert [tool.name for tool in writers_in(task, WORLD, ())] == tools
