"""The supervised process, with real children."""

import asyncio
import re
import sys

import pytest
from support.project import REPOSITORY

from invary_ci.project.program import Program
from invary_ci.run.environment import environment
from invary_ci.run.process import MOST_OUTPUT_BYTES, Process

FLOOD = f"import time; print('x' * {MOST_OUTPUT_BYTES}, 'end', flush=True); time.sleep(0.2)"


def finished(process, source, root, timeout=60):
    async def run():
        await process.start([sys.executable, "-S", "-c", source], root, environment(Program()))
        await process.finish(timeout)

    asyncio.run(run())
    return process


@pytest.mark.parametrize("log", [[], ["log"]])
def test_one_that_only_logs_may_print_without_limit(tmp_path, log):
    process = finished(Process(*(tmp_path / name for name in log), only_logs=True), FLOOD, tmp_path)
    assert (process.limit, process.exit_code, process.log_tail[-4:]) == (None, 0, "end\n")


def test_any_other_is_stopped_at_its_limits(tmp_path):
    assert finished(Process(), FLOOD, tmp_path).limit == "output"
    assert finished(Process(), "import time; time.sleep(60)", tmp_path, 0.1).limit == "time"


def test_a_withheld_key_is_left_out_under_any_name(monkeypatch):
    monkeypatch.setenv("MY_KEY", "zq9-made-up-provider-key")
    monkeypatch.setenv("COPY", "Bearer zq9-made-up-provider-key")
    monkeypatch.setenv("REGION", "north")
    passed = {"AUTH": "COPY", "PLACE": "REGION"}
    found = environment(Program(passed=passed, withheld=frozenset({"MY_KEY"})))
    assert found.keys() & {"MY_KEY", "COPY", "AUTH", "REGION", "PLACE"} == {"PLACE"}


def test_nothing_else_starts_a_program_of_the_users():
    starts = re.compile(
        r"subprocess_(?:exec|shell)|subprocess\.(?:Popen|run|call|check_)|os\.fork\("
    )
    source = REPOSITORY / "invary_ci"
    # A worker is such a process itself, and has no Invary.
    paths = (path for path in source.rglob("*.py") if "worker" not in path.parts)
    found = {p.relative_to(source).as_posix() for p in paths if starts.search(p.read_text("utf-8"))}
    of_git_and_netstat = {"common/git.py", "forges/gitea.py", "run/ports.py"}
    assert found - of_git_and_netstat == {"run/process.py"}
