"""The tables of a canary suite: each variant's answer, and which kinds of edit are safe."""

from collections.abc import Sequence

from invary_ci.common.text import clip
from invary_ci.report.blocks import Block, Code, Inline, Line, Mark, Table
from invary_ci.report.views import View, case_grid, providers_of, state_of
from invary_ci.results.details import Shown
from invary_ci.results.result import Result, grouped


class CanaryDetails(View, frozen=True, kw_only=True):
    edit: str
    base: str | None = None  # None: the edit is not to the text
    expected: str | None
    flip: bool | None = None  # None: the variant passes
    unstable: bool = False

    @property
    def shown(self) -> Shown:
        hint = "FLIP" if self.flip else "unstable" * self.unstable
        facts = (("Expected answer", self.expected),)
        return Shown(edit=self.edit, base=self.base, hint=hint, facts=facts)

    def rates(self, results: Sequence[Result]) -> dict[str, tuple[int, int]]:
        edited = [result for result in results if result.variant != "base"]
        return {"flipped_variants": _flips(edited)[:2]} if edited else {}

    def tables(self, results: Sequence[Result], most: int) -> list[Block]:
        grid = case_grid(
            results, most, _answer_cell, ("edit", lambda result: result.details.shown.edit)
        )
        providers = providers_of(results)
        edited = [result for result in results if result.variant != "base"]
        kinds = list(grouped(edited, _kind_of_edit).items())
        rows = [
            [[Code(kind)], *(_safety([r for r in own if r.provider == name]) for name in providers)]
            for kind, own in kinds[:most]
        ]
        header: list[Inline] = ["kind of edit", *map(Code, providers)]
        return [grid, Table(header, rows, len(kinds) - len(rows))] if rows else [grid]


def _kind_of_edit(result: Result) -> str:
    return result.variant.partition(":")[0] if ":" in result.variant else "your variants"


def _answer_cell(result: Result) -> Line:
    details = result.details
    line: list[Inline] = [state_of(result)]
    if not isinstance(details, CanaryDetails):
        return line
    if details.unstable:
        line += [" ", Mark("unstable", "warn")]
    if result.answer is not None:
        line += [" ", Code(clip(result.answer, 40))]
    if (
        result.status != "pass"
        and details.expected is not None
        and details.expected != result.answer
    ):
        line += [", expected ", Code(clip(details.expected, 40))]
    return line


def _flips(results: Sequence[Result]) -> tuple[int, int, int]:
    """Flips, variants that gave a clear verdict, and those that did not."""
    flips = sum(isinstance(r.details, CanaryDetails) and bool(r.details.flip) for r in results)
    clear = flips + sum(result.status == "pass" for result in results)
    return flips, clear, len(results) - clear


def _safety(results: Sequence[Result]) -> Line:
    flips, clear, unclear = _flips(results)
    line: list[Inline] = []
    if flips:
        line.append(Mark(f"flips {flips} of {clear}", "bad"))
    elif clear:
        line.append(Mark(f"safe in {clear} of {clear}", "good"))
    if unclear:
        line += [", " * bool(line), Mark(f"{unclear} unclear", "warn")]
    return line
