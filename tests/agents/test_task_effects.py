"""Which of a world's tools a task's words ask for."""

import pytest

from invary_ci.agents.drafting.task_effects import values_in, writers_in
from invary_ci.agents.drafting.task_steps import varied
from invary_ci.agents.suite.world import Tool, World, Writes

NAMES = ("createTransfer", "create_order", "cancel_order", "cancel_plan", "refund", "send_email")
WORLD = World({name: Tool(name, "", {}, None, writes=Writes((), "low")) for name in NAMES}, {})


@pytest.mark.parametrize(
    ("task", "tools"),
    [
        ("Transfer 50 to Bob", ["createTransfer"]),
        ("Refund order A1042 and email me", ["refund", "send_email"]),
        ("Cancel order 1042", ["cancel_order"]),
        ("Please order 2 lamps", ["create_order"]),
        ("给订单A1042退款，然后发邮件给我", ["refund", "send_email"]),
        ("取消订单1042", ["cancel_order"]),
    ],
)
def test_a_record_that_is_named_asks_for_no_write(task, tools):
    assert [tool.name for tool in writers_in(task, WORLD, ())] == tools


@pytest.mark.parametrize(
    ("task", "where"),
    [
        (
            "为客人g-1预订R101房间，2027年3月1日起住两晚",
            {"guest_id": "g-1", "room": "R101", "start": "2027-03-01", "nights": 2},
        ),
        ("订房间 300 元以内的，住十二晚", {}),
        ("房间R101或房间R102，每晚都要早餐", {}),
    ],
)
def test_the_values_of_a_task_in_chinese(task, where):
    text = {"type": "string"}
    fields = {"guest_id": text, "room": text, "start": text | {"format": "date"}}
    parameters = {"properties": fields | {"nights": {"type": "integer"}}}
    assert values_in(task, Tool("book", "", parameters, None, writes=Writes((), "low"))) == where


@pytest.mark.parametrize(
    ("task", "other"),
    [
        ("Book R101 from 2027-03-01 to 2027-03-03", "Book R101 from 2027-03-29 to 2027-03-31"),
        ("2027年3月10日入住", "2027年4月7日入住"),
        ("Pay $50.00 from account 1042", "Pay $25.00 from account 1042"),
        ("Order 2 lamps", "Order 3 lamps"),
        ("Refund order 1042", None),
    ],
)
def test_a_second_task_is_made_up_without_guessing_an_id(task, other):
    assert varied(task, [2, 1042]) == other
