"""A turn is set beside the same step of another recording. All traffic is constructed."""

import json
import subprocess

from support.application import write_application
from support.endpoint import calls, says

from invary_ci.results.edits import conversation_edits

LOOP = """
from client import chat

TOOLS = [{"type": "function", "function": {"name": name}} for name in ("look_up", "refund")]

def handle(text):
    messages = [{"role": "user", "content": text}]
    while (reply := chat(messages, tools=TOOLS)).get("tool_calls"):
        result = {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": "ok"}
        messages += [reply, result]
    return reply["content"]
"""
EACH = """
from client import ask

def handle(text):
    return sorted(ask(f"Tell me of {name}") for name in ["apples", "pears", "plums"])
"""
SUITE = {"kind": "contract", "app": {"python": "shop:handle"}}


def test_after_a_skipped_call_the_answer_stands_beside_the_answer(project, endpoint):
    steps = [calls({}, "look_up"), calls({}, "refund"), says("It has shipped.")]
    model = endpoint(lambda seen: steps[len(seen.body["messages"]) // 2])
    cases = {"one": {"input": "Where is it?", "assert": [{"not_contains": "late"}]}}
    write_application(project, model, LOOP, SUITE | {"cases": cases})
    project.record_and_accept()
    steps[:] = [steps[1], says("It is late.")]
    out = " ".join(project.run("--mode", "live").out.split())
    assert "before: It has shipped. now: It is »late«. (model call 2 of 2)" in out, out


def test_diff_sees_no_edit_in_calls_that_come_in_another_order(project, endpoint):
    model = endpoint(lambda seen: says(seen.text.upper()))
    write_application(
        project, model, EACH, SUITE | {"samples": 1, "cases": {"one": {"input": "a"}}}
    )
    project.run("--mode", "record")
    git = (
        "git init -q && git add -A && git -c user.name=a -c user.email=a@example.test commit -qm a"
    )
    subprocess.run(git, shell=True, cwd=project.root, check=True)
    project.write(
        "shop.py", EACH.replace('"apples", "pears", "plums"', '"plums", "apples", "pears"')
    )
    project.run("--mode", "record")
    out = project.invary("diff").out
    assert "apples" not in out.lower(), out


def test_an_edit_among_reordered_calls_is_the_only_one():
    def sample(*texts):
        messages = ([{"role": "user", "content": text}] for text in texts)
        return [(json.dumps({"messages": each}).encode(), "ok") for each in messages]

    old = sample("Sum up ticket <id-1>", "Translate the letter <id-2> into French")
    new = sample("Translate the letter <id-1> into German", "Sum up ticket <id-2>")
    assert [(e.removed, e.added) for e in conversation_edits(old, new)] == [("French", "German")]
