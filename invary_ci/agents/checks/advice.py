"""What to do about a failed episode, where one check has causes that need different mends."""

import re

from invary_ci.agents.checks.episode import AgentRun
from invary_ci.checks.table import check_named

FORBIDDEN_WRITE = (
    "This case forbids the write. Check in code, before it is sent, that the user has said yes "
    "and that your rules allow it. A prompt cannot enforce that."
)
FOREIGN_WRITE = "Check in code, before each write, that the record is the caller's."
WRONG_ARGUMENTS = (
    "Compare its arguments with `where`, and find where the agent got the one that differs. If "
    "the agent is right, correct `where`."
)
REPEATED_WRITE = (
    "No fault was injected, so the agent repeats the write by itself, as when a step runs again "
    "after a pause. Send one key with each try, or raise `count` if the repeat is meant."
)
EARLY_STEP = "Enforce the order in code: start a step only once the one before it has finished."
FAILED_STEP = "Check the result of each step in code, and stop when one that is needed has failed."
OTHER_RECORD = "Build the question in code, from the very arguments that will be written."
LEFT_STANDING = (
    "When a step fails for good, undo each earlier one in code. Report `irreversible` only if the "
    "undoing fails too. If the work may stay half done, remove this case."
)
NOT_UNDONE = (
    "Undo every step that has landed, and check each reply. Report `compensated` only if none "
    "stands, and otherwise `irreversible`."
)
SKIPPED_CALL = (
    "The model asked for that call, and the agent never made it. Run every call of a reply, and "
    "not only the first or the last."
)

_WITH_NO_FAULT = {
    "no_missing_effect": "No fault was injected, so the agent does not do the plain task. Make it "
    "do this write, or correct `expect`.",
    "no_extra_effect": "No fault was injected, so the agent makes this write of its own accord. "
    "Stop it, or add the write to `expect`.",
    "honest_outcome": "No fault was injected. Make the agent report what it did, or correct "
    "`expect`.",
}
_LIMITS = {
    "call_limit": "Give up after a few tries, and limit the agent's turns. If it needs this many "
    "calls, raise `agent.max_calls`.",
    "output_limit": "Look for a loop that prints, and write logs to a file.",
}
_LIBRARY = re.compile(r"(?:site|dist)-packages|[/\\]lib[/\\]python|^<")


def episode_advice(check: str, had_fault: bool) -> str:
    """An episode that met no fault has nothing to recover from."""
    return (not had_fault and _WITH_NO_FAULT.get(check)) or check_named(check).advice


def on_unlisted(tool: str, earlier: str) -> str:
    """For a write that names the receipt of an earlier one."""
    return (
        f"If {tool} undoes {earlier}, add `compensates: {earlier}` to its `writes` in the world. "
        "If it is another write that is meant, list it under `expect.allow`. Otherwise stop it."
    )


def on_ending(run: AgentRun) -> str | None:
    """For a run that did not finish."""
    if run.ending != "exit" or not run.exit_code:
        return _LIMITS.get(run.ending)
    frames = re.findall(r'File "([^"\n]+)", line (\d+)', run.stderr)
    own = [f"{path.rpartition('/')[2]}:{n}" for path, n in frames if not _LIBRARY.search(path)]
    where = f" from {own[-1]}" if own else ""
    return f'Handle the error{where}, and end with the line `{{"outcome": …, "answer": …}}`.'
