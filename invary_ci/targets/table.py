"""The targets that a suite can choose. A new one is a module, and its place in this list."""

from invary_ci.project.reading import SuiteFile
from invary_ci.project.shapes import Shape
from invary_ci.targets.app.target import AppTarget, ProgramTarget
from invary_ci.targets.inputs import InputTarget
from invary_ci.targets.prompt import PromptTarget
from invary_ci.targets.service.target import ServiceTarget

TARGETS: list[type[InputTarget]] = [ServiceTarget, AppTarget, PromptTarget]


def target_of(file: SuiteFile) -> InputTarget:
    return next((each for each in TARGETS if each.is_chosen_by(file)), PromptTarget)(file)


def program_targets() -> list[type[ProgramTarget]]:
    return [each for each in TARGETS if issubclass(each, ProgramTarget)]


def shapes_for_targets(
    kind: str, of_prompts: Shape, keys: dict[str, Shape], expect: Shape
) -> dict[str, Shape]:
    return {each.key: each.suite_shape(kind, of_prompts, keys, expect) for each in TARGETS}
