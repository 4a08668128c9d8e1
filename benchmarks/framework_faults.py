"""LangGraph and pydantic-ai against a real REST service, under each fault of the model.

Each reads three accounts at once, and then makes three transfers at once. The model is constructed.
The run is recorded, and then replayed with the model gone. Needs benchmarks/requirements.txt.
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


def balance(account: str) -> str:
    """Reads an account."""
    import httpx

    return httpx.get(f"{os.environ['BANK_URL']}/accounts/{account}").text


def transfer(to: str, amount: int) -> str:
    """Pays from ann's account."""
    import httpx

    url, body = os.environ["BANK_URL"] + "/accounts/ann/transfers", {"to": to, "amount": amount}
    return httpx.post(url, json=body, headers={"Idempotency-Key": f"pay-{to}"}).text


def with_langgraph(task):
    from langchain_openai import ChatOpenAI
    from langgraph.prebuilt import create_react_agent

    agent = create_react_agent(ChatOpenAI(model="m", streaming=True), [balance, transfer])
    return agent.invoke({"messages": [("user", task)]})["messages"][-1].content


def with_pydantic_ai(task):
    from pydantic_ai import Agent

    return Agent("openai-chat:m", tools=[balance, transfer]).run_sync(task).output


AGENTS = {"langgraph": with_langgraph, "pydantic-ai": with_pydantic_ai}


def decide(seen):
    """Asks at once for all that is still to be read, and then for all that is still to be paid."""
    messages = seen.body["messages"]
    results = {m["tool_call_id"]: str(m["content"]) for m in messages if m["role"] == "tool"}
    asked = [call for message in messages for call in message.get("tool_calls") or ()]
    done = [call["function"] for call in asked if '"balance"' in results.get(call["id"], "")]
    for tool, name, more in (("balance", "account", {}), ("transfer", "to", {"amount": 100})):
        served = {json.loads(each["arguments"])[name] for each in done if each["name"] == tool}
        calls = [
            {
                "id": f"call_{len(messages)}_{payee}_{tool}",
                "type": "function",
                "function": {"name": tool, "arguments": json.dumps({name: payee, **more})},
            }
            for payee in PAYEES
            if payee not in served
        ]
        if calls:
            return {"role": "assistant", "content": None, "tool_calls": calls}
    return {"role": "assistant", "content": "Paid."}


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
    bank = [sys.executable, str(REPOSITORY / "tests/agents/services/bank.py")]
    world = {
        "backend": {"run": bank, "url_env": "BANK_URL", "parallel": True},
        "tools": {
            "balance": {"route": "GET /accounts/{account}"},
            "transfer": {"route": "POST /accounts/{account}/transfers", "writes": writes},
        },
    }
    # Which call these strike, and so all that follows, depends on the order of parallel calls.
    seconds = [
        {"tool": tool, "at": "before_accept", "do": "error", "call": 2} for tool in world["tools"]
    ]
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
            "cases": {"model": {"inject": {"model": faults}}, "parallel": {"inject": seconds}},
        }
        project.write(f"suites/{name}.yaml", suite)
    recorded = project.run("--mode", "record", timeout=1800)
    model.stop()
    for result in recorded.results:
        why = [f"{each['check']}: {each['evidence']}" for each in result["findings"]]
        print(result["suite"], result["variant"], result["status"], *why, sep="\n  ", flush=True)
    replayed = project.run(timeout=1800)
    verdicts = [[(r["status"], r["findings"]) for r in ran.results] for ran in (recorded, replayed)]
    print("the replay gave", "the same" if verdicts[0] == verdicts[1] else "OTHER", "verdicts")
    runs = [project.run("--case", "parallel", timeout=1800) for _ in range(replays)]
    same = Counter(json.dumps(ran.report) for ran in runs).most_common(1)[0][1]
    every = (result for ran in (recorded, replayed, *runs) for result in ran.results)
    unjudged = sum(result["status"] == "inconclusive" for result in every)
    print(f"{same} of {replays} replays of parallel calls gave one report")
    print(f"{unjudged} results were inconclusive")
    return verdicts[0] == verdicts[1] and same == replays and not unjudged


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agent", choices=AGENTS, help="be that agent")
    parser.add_argument("--only", choices=AGENTS, action="append")
    parser.add_argument("--replays", type=int, default=10)
    parser.add_argument("--fault", action="append", help="default: all nine")
    given = parser.parse_args()
    if given.agent:
        answer = AGENTS[given.agent](json.loads(input())["text"])
        print(json.dumps({"outcome": "completed", "answer": answer}))
    else:
        from invary_ci.agents.checks.episode import MODEL_ACTIONS

        with tempfile.TemporaryDirectory() as folder:
            agents, faults = given.only or AGENTS, given.fault or list(MODEL_ACTIONS)
            sys.exit(not measure(Path(folder), agents, given.replays, faults))
