"""A write that is only accepted, with constructed replies and no world."""

import asyncio
from types import SimpleNamespace

import pytest

from invary_ci.agents.checks.episode import AgentCall, Episode
from invary_ci.agents.sandbox.backend_effects import BackendEffects
from invary_ci.agents.sandbox.service import Service, ToolReply
from invary_ci.agents.suite.learnt_tools import learnt_tool
from invary_ci.agents.suite.world import Route, World

ORDER, LOT, POLL = "POST /orders", "PATCH /lots/{lot}", "GET /jobs/{job}"
BEGUN, OTHER = ({"name": f"operations/op-{n}", "done": False} for n in (1, 2))
DONE = BEGUN | {"done": True, "response": {"id": "PO-1"}}
FAILED = BEGUN | {"done": True, "error": {"code": 9}}
JOB = {"jobId": 7, "status": "queued"}


def order(body, status=202, tool=ORDER):
    return tool, {"sku": "A1"}, status, body


def poll(body, job="op-1", status=200, tool=POLL):
    return tool, {"job": job}, status, body


@pytest.mark.parametrize(
    ("effects", "history"),
    [
        (1, [order(BEGUN), order(DONE)]),
        (2, [order(BEGUN), order(OTHER)]),
        (2, [order(BEGUN), order(DONE | {"name": "operations/op-2"})]),
        (1, [order(BEGUN, tool=LOT), order(OTHER, tool=LOT)]),
        (1, [order(JOB), order(JOB | {"status": "done", "result": {"id": "PO-1"}}, 200)]),
        (2, [order(JOB), order(JOB | {"jobId": 8, "attempt": 7})]),
        (1, [order({"url": "/jobs/7/status"}), order({"url": "/jobs/7/status", "id": "PO-1"})]),
        (1, [order({"status": "queued"}), order({"status": "done", "id": "PO-1"}, 200)]),
        (1, [order({"progress": 0}), order({"progress": 40})]),
        (2, [order({"status": "queued", "position": n}) for n in (1, 2)]),
        (2, [order({"status": "queued"})] * 2),
        (0, [order(BEGUN), poll(FAILED)]),
        (0, [order(BEGUN), order(FAILED)]),
        (1, [order(BEGUN), poll(FAILED), order(OTHER)]),
        (0, [order(JOB), poll({"state": "FAILED"}, "7")]),
        (1, [order(JOB), poll({"status": "failed"}, "7", tool="GET /parcels/{parcel}")]),
        (1, [order(JOB), poll({"status": "error"}, "7", 500)]),
        (1, [order(JOB), poll(JOB | {"status": "done", "errors": ["row 3"]}, "7")]),
        (1, [order(BEGUN), poll(FAILED | {"name": "operations/op-2"}, "op-2")]),
    ],
)
def test_an_operation_is_one_effect_unless_it_fails(effects, history):
    world, episode = World({}, {}, named_routes=[]), Episode()
    scenario = SimpleNamespace(world=world, fixed_text="")
    counter = BackendEffects(scenario, None, Service(world, episode.effects), episode)
    for number, (name, arguments, status, body) in enumerate(history):
        tool = world.tools[name] = learnt_tool(Route(*name.split()))
        call = AgentCall(number, 1, name, arguments, identity=tool.writes and "A1")
        episode.calls.append(call)
        asyncio.run(counter.count(call, ToolReply(status, body)))
    assert len(episode.effects) == effects
