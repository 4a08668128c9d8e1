"""Working through a plan: all providers at once, each within its own budget."""

import asyncio

from msgspec import Struct, field

from invary_ci.calls.client import Limits
from invary_ci.common.errors import Problem
from invary_ci.fuzz.flips import Flips, FlipSearch
from invary_ci.fuzz.plan import FuzzOptions, Work
from invary_ci.fuzz.sampling import BudgetedClient, Prober
from invary_ci.fuzz.saving import save_cause, save_flips
from invary_ci.fuzz.search import Cause, Search, Survey
from invary_ci.project.config import Project
from invary_ci.run.concurrency import at_once
from invary_ci.run.loop import Progress

_SECONDS_BETWEEN_UPDATES = 0.2


class ProviderResult(Struct):
    """At one provider."""

    work: Work
    calls: int = 0
    survey: Survey = field(default_factory=Survey)  # empty where the work has no probes
    flips: list[Flips] = []
    problem: Problem | None = None  # why it was given up

    @property
    def has_findings(self) -> bool:
        return bool(self.survey.causes_of("broken")) or any(flips.found for flips in self.flips)

    @property
    def has_gaps(self) -> bool:
        """Whether something that was asked for could not be judged."""
        survey = self.survey
        gaps = (self.work.gaps, survey.unconfirmed, survey.unjudged, survey.causes_of("error"))
        return self.problem is not None or any(gaps) or any(f.problem for f in self.flips)


def run_searches(
    project: Project, plan: list[Work], options: FuzzOptions, progress: Progress
) -> list[ProviderResult]:
    async def run() -> list[ProviderResult]:
        shared = Limits(concurrency=options.concurrency)
        clients = [BudgetedClient(project, work.provider, work.budget, shared) for work in plan]
        showing = asyncio.create_task(_show_progress(clients, progress))
        try:
            pairs = zip(plan, clients, strict=True)
            return await at_once(_search(project, work, client, options) for work, client in pairs)
        finally:
            showing.cancel()
            for client in clients:
                await client.aclose()

    return asyncio.run(run())


async def _show_progress(clients: list[BudgetedClient], progress: Progress) -> None:
    while True:
        progress(sum(client.sent for client in clients), sum(client.budget for client in clients))
        await asyncio.sleep(_SECONDS_BETWEEN_UPDATES)


async def _search(
    project: Project, work: Work, client: BudgetedClient, options: FuzzOptions
) -> ProviderResult:
    result, name = ProviderResult(work), work.provider.name

    def keep(cause: Cause) -> None:
        cause.saved = save_cause(project, name, cause) if options.save else None

    searches = [FlipSearch(each, client, options.samples, options.seed) for each in work.canaries]
    result.flips = [search.flips for search in searches]
    try:
        # The probes weigh as much as all the canaries, and get what those leave.
        await _in_turn(searches, client, len(searches) * (2 if work.probes else 1))
        unfinished = [search for search in searches if search.can_go_on and not work.probes]
        await _in_turn(unfinished, client, len(unfinished))
    finally:  # what was paid for is kept, even after Ctrl-C
        for flips in result.flips:
            flips.saved = save_flips(project, name, flips) if flips.found and options.save else None
    if work.probes:
        client.allow(1)
        prober = Prober(project, client)
        result.survey = await Search(prober, work.probes, options.samples, keep).run()
    result.calls, result.problem = client.sent, client.problem
    return result


async def _in_turn(searches: list[FlipSearch], client: BudgetedClient, shares: int) -> None:
    for done, search in enumerate(searches):
        client.allow(1 / (shares - done))
        await search.run()
