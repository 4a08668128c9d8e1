"""A constructed target, whole in one module: `script:` holds Python that reads its input."""

import sys

from invary_ci.project.shapes import TEXT, about
from invary_ci.targets.app import App
from invary_ci.targets.application import sample_app
from invary_ci.targets.table import TARGETS
from invary_ci.targets.target import InputTarget


class ScriptTarget(InputTarget):
    key, shape = "script", about("Python source.", TEXT)

    def __init__(self, file):
        super().__init__(file)
        self._app = App(command=(sys.executable, "-c", file.given["script"].text()))

    async def run(self, given, slot, source, job):
        return await sample_app(self._app, given.text, given, slot, source, job)


TARGETS.append(ScriptTarget)
