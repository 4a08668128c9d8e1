"""The process in which one file of `python:` functions runs. It answers a line with a line."""

import asyncio
import inspect
import json
import os
import sys
import traceback
from functools import cache
from pathlib import Path
from types import ModuleType

from invary_ci.checks.assertions.sample import Sample, SampleCall
from invary_ci.common.text import clip


def serve(file: str) -> None:
    # The function's own input and output must not touch the pipes.
    questions, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    sys.path[:0] = [str(Path(file).absolute().parent), os.getcwd()]
    sys.dont_write_bytecode = True
    path = Path(file).absolute()
    for line in questions:
        function, given = json.loads(line)
        sample = Sample(**given | {"calls": tuple(SampleCall(**c) for c in given["calls"])})
        outcome, said = _outcome(path, file, function, sample)
        answers.write(json.dumps({"outcome": outcome, "said": said}).encode() + b"\n")
        answers.flush()


@cache
def _module(path: Path) -> ModuleType:
    name = path.stem if path.stem not in sys.modules else f"{path.stem}_checker"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    try:
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _outcome(path: Path, file: str, name: str, sample: Sample) -> tuple[str, str]:
    function = None
    try:
        function = getattr(_module(path), name)
        returned = function(sample)
        if inspect.iscoroutine(returned):
            returned = asyncio.run(returned)
    except BaseException as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
        place = f"{file}:{frames[-1].lineno}" if frames else file
        if function and isinstance(error, AssertionError):
            said = str(error) or (frames[-1].line if frames else None) or "an assertion failed"
            return "fail", f"{clip(said, 300)} ({place})"
        subject = f"`{name}`" if function else "loading the file"
        return (
            "error",
            f"{subject} raised {type(error).__name__} at {place}: {clip(str(error), 200)}",
        )
    if returned is None or returned is True:
        return "pass", ""
    if returned is False:
        return (
            "fail",
            f"`{name}` returned False for {clip(json.dumps(sample.text, ensure_ascii=False), 160)}",
        )
    return "error", f"`{name}` returned a {type(returned).__name__}, and not True, False or None"


if __name__ == "__main__":
    serve(sys.argv[1])
