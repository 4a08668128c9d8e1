"""A constructed target, whole in one module: `script:` holds Python that reads its input."""

import sys

from invary_ci.project.shapes import TEXT, about
from invary_ci.targets.app.spec import App
from invary_ci.targets.app.target import ProgramTarget
from invary_ci.targets.table import TARGETS


class ScriptTarget(ProgramTarget):
    key, shape = "script", about("Python source.", TEXT)

    def __init__(self, file):
        super().__init__(file)
        self.app = App(command=(sys.executable, "-c", file.given["script"].text()))


TARGETS.append(ScriptTarget)
