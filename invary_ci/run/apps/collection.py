"""Asking the user's pytest which tests a suite has. This runs their code."""

import asyncio
import unicodedata
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from invary_ci.base.errors import InvaryError
from invary_ci.base.names import readable_id
from invary_ci.base.text import clip
from invary_ci.suite.apps.tests import PytestCase
from invary_ci.suite.config import Project
from invary_ci.suite.model import Suite
from invary_ci.targets.ending import Ending, failure_of, setup_problem
from invary_ci.targets.process import Message
from invary_ci.targets.runner import Launch, Runner


def with_tests(project: Project, suite: Suite) -> Suite:
    template = suite.uncollected
    assert isinstance(template, PytestCase)
    found = _collect(Launch(template.app, project, [suite.providers[0]], is_replay=True))
    if isinstance(found, Ending):
        problem = setup_problem(found, template.app)
        cause = problem.cause if problem else failure_of(found, template.app, project.root)
        remedy = problem.remedy if problem else "Mend it, until `pytest --collect-only` passes."
        raise InvaryError(f"no test was collected: {cause}", remedy, suite.file, template.line)
    if not found["tests"] and found["skipped"]:
        cause = f"`pytest` skips every module, such as {clip(found['skipped'][0], 300)}"
        remedy = "Give the tests what they need, or take the skip out."
        raise InvaryError(cause, remedy, suite.file, template.line)
    if not found["tests"]:
        remedy = "Correct its arguments. Paths start at the project's root."
        raise InvaryError("`pytest` selects no test", remedy, suite.file, template.line)
    cases, spellings = [], Counter[str]()
    # Not in pytest's order, which a plugin may shuffle.
    for node_id, file, line in sorted(found["tests"], key=lambda t: (t[1] or "", t[2], t[0])):
        name = readable_id(node_id)
        # Names that differ only in case would share a cassette on macOS and Windows.
        spellings[folded := unicodedata.normalize("NFC", name).casefold()] += 1
        name = name if spellings[folded] == 1 else f"{name}~{spellings[folded]}"
        line = line if file else template.line
        cases.append(replace(template, name=name, node_id=node_id, file=file, line=line))
    return replace(suite, cases=tuple(cases), uncollected=None)


def _collect(launch: Launch) -> Message | Ending:
    async def collect() -> Message | Ending:
        runner = Runner(launch)
        try:
            return await runner.collect()
        finally:
            await runner.close()

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return asyncio.run(collect())
    with ThreadPoolExecutor(1) as thread:  # as in a notebook
        return thread.submit(asyncio.run, collect()).result()
