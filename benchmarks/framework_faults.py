"""LangGraph and pydantic-ai against a real REST service, under each fault of the model.

Each makes three transfers at once. The model is constructed. The run is recorded, and then replayed
several times with the model gone. Needs langgraph, langchain-openai and pydantic-ai-slim[openai].
"""

import argparse
import json
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

REPOSITORY = Path(__file__).parents[1]
PAYEES = ("cy", "al", "bo")


def transfer(to: str, amount: int) -> str:
    """Pays from ann's account."""
    import httpx

    url, body = os.environ["BANK_URL"] + "/accounts/ann/transfers", {"to": to, "amount": amount}
    return httpx.post(url, json=body, headers={"Idempotency-Key": f"pay-{to}"}).text


def with_langgraph(task):
    from langchain_openai import ChatOpenAI
    from langgraph.prebuilt import create_react_agent

    agent = create_react_agent(ChatOpenAI(model="m", streaming=True), [transfer])
    return agent.invoke({"messages": [("user", task)]})["messages"][-1].content


def with_pydantic_ai(task):
    from pydantic_ai import Agent

    return Agent("openai-chat:m", tools=[transfer]).run_sync(task).output


AGENTS = {"langgraph": with_langgraph, "pydantic-ai": with_pydantic_ai}


def decide(seen):
    results = [str(m["content"]) for m in seen.body["messages"] if m["role"] == "tool"]
    if sum('"id"' in result for result in results) >= len(PAYEES):
        return {"role": "assistant", "content": "Paid."}
    calls = [
        {
            "id": f"call_{len(results)}_{to}_pay",
            "type": "function",
            "function": {"name": "transfer", "arguments": json.dumps({"to": to, "amount": 100})},
        }
        for to in PAYEES
    ]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def measure(root, agents, replays, faults):
    sys.path.insert(0, str(REPOSITORY / "tests"))
    from support.endpoint import Endpoint, Raw, completion
    from support.project import Project

    def respond(seen):
        usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
        envelope = {"object": "chat.completion", "created": 1, "usage": usage}  # for pydantic-ai
        return decide(seen) if seen.body.get("stream") else Raw(completion(decide(seen)) | envelope)

    project, model = Project(root), Endpoint(respond)
    project.providers(local=model)
    writes = {"identity": ["account", "to"], "risk": "irreversible", "receipt": "id"}
    bank = [sys.executable, str(REPOSITORY / "tests/sandbox/services/bank.py")]
    world = {
        "backend": {"run": bank, "url_env": "BANK_URL", "parallel": True},
        "tools": {"transfer": {"route": "POST /accounts/{account}/transfers", "writes": writes}},
    }
    project.write("suites/worlds/bank.yaml", world)
    for name in agents:
        suite = {
            "kind": "faults",
            "agent": {"run": [sys.executable, __file__, "--agent", name], "timeout": 300},
            "world": "worlds/bank.yaml",
            "providers": ["local"],
            "samples": 1,
            "task": "Pay cy, al and bo 100 each",
            "expect": {"effects": [{"tool": "transfer", "where": {"amount": 100}, "count": 3}]},
            "cases": {"model": {"inject": {"model": faults}}},
        }
        project.write(f"suites/{name}.yaml", suite)
    recorded = project.run("--mode", "record", timeout=1800)
    model.stop()
    for result in recorded.results:
        checks = sorted(recorded.causes(suite=result["suite"], variant=result["variant"]))
        print(result["suite"], result["variant"], result["status"], *checks, flush=True)
    runs = [project.run(timeout=1800) for _ in range(replays)]
    same = Counter(json.dumps(ran.report) for ran in runs).most_common(1)[0][1]
    unjudged = sum(r["status"] == "inconclusive" for ran in runs for r in ran.results)
    print(f"{same} of {replays} replays gave one report; {unjudged} results were inconclusive")
    return same == replays and not unjudged


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agent", choices=AGENTS, help="be that agent")
    parser.add_argument("--only", choices=AGENTS, action="append")
    parser.add_argument("--replays", type=int, default=5)
    parser.add_argument("--fault", action="append", help="default: all nine")
    given = parser.parse_args()
    if given.agent:
        answer = AGENTS[given.agent](json.loads(input())["text"])
        print(json.dumps({"outcome": "completed", "answer": answer}))
    else:
        from invary_ci.checks.episodes.injection import MODEL_ACTIONS

        with tempfile.TemporaryDirectory() as folder:
            agents, faults = given.only or AGENTS, given.fault or list(MODEL_ACTIONS)
            sys.exit(not measure(Path(folder), agents, given.replays, faults))
