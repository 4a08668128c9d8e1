"""A model call that had replies and is now refused, which the user's code may well hide.

A request may have been edited since, so a call is known by its model, and replies are counted.
Code that is refused and then falls back gets as many as it had.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from invary_ci.calls.recorder import Exchange
from invary_ci.checks.finding import Flaw
from invary_ci.common.errors import Problem
from invary_ci.common.records import UNKNOWN
from invary_ci.gate.baseline import Entry, ModelCalls
from invary_ci.run.job import Job
from invary_ci.wire.formats import request_in

REFUSED = "refused"  # a finding's code
# An error that Invary gave in the provider's place, after so many of the sample's exchanges.
TurnedDown = tuple[int, Problem]


def model_calls_of(samples: Iterable[Sequence[Exchange]]) -> ModelCalls | None:
    calls = [_of_providers(exchanges) for exchanges in samples]
    replies = list(map(_replies, calls))
    counts = {model: [own[model] for own in replies] for each in replies for model in each}
    refusals = Counter[str]()
    for own in calls:
        refusals |= Counter(each.reply.problem.kind for each in own if each.reply.problem)
    spans = {model: (min(own), max(own)) for model, own in sorted(counts.items())}
    return (
        ModelCalls(replies=spans, refusals=dict(sorted(refusals.items()))) if any(calls) else None
    )


def refusal_in(
    exchanges: Sequence[Exchange], turned_down: Sequence[TurnedDown], variant: str, job: Job
) -> Flaw | None:
    calls = _of_providers(exchanges)
    refused = [(each.reply.problem, each) for each in calls if each.reply.problem]
    if not (refused or turned_down):
        return None
    before, now = _before(variant, job), _replies(calls)
    for place, problem in turned_down:
        if not _replies(_of_providers(exchanges[place:])) or _has_lost(before, now, before.replies):
            return Flaw(
                f"a model call was refused: {problem.cause}", REFUSED, advice=problem.remedy
            )
    kinds = Counter(problem.kind for problem, _ in refused)
    for problem, call in reversed(refused):
        is_new, is_last = (
            kinds[problem.kind] > before.refusals.get(problem.kind, 0),
            call is calls[-1],
        )
        if is_new and any(
            _has_lost(before, now, models, is_last)
            for models in ([_model(call)], {*before.replies, *now})
        ):
            evidence = f"a model call that had replies is now refused: {problem.cause}"
            return Flaw(evidence, REFUSED, advice=problem.remedy)
    return None


def unaccepted_refusal(
    exchanges: Sequence[Exchange], entry: Entry | None, job: Job
) -> Problem | None:
    """With no earlier reply to go by, only the user knows whether the case is about it."""
    if job.options.takes_edits:
        return None
    known = entry.model_calls.refusals if entry and entry.model_calls else {}
    calls = _of_providers(exchanges)
    for place, call in enumerate(calls):
        problem = call.reply.problem
        if not problem or problem.kind == "filtered" or known.keys() & {problem.kind, UNKNOWN}:
            continue
        answered = (each for each in calls[place:] if not each.reply.problem)
        if _question(call) not in map(_question, answered):
            cause = f"a model call was refused, and the code hid that: {problem.cause}"
            remedy = "Mend the request. If the case is about that refusal, run `invary accept`."
            return Problem("unjudgeable", cause, remedy)
    return None


def _question(call: Exchange) -> object:
    """What a call shares with its fallback, which has other settings or another model."""
    assert call.interaction is not None
    asked = (each.text for each in request_in(call.interaction.request).messages)
    return call.interaction.target, list(asked)[-1:]


def unanswered_warning(exchanges: Sequence[Exchange], job: Job) -> list[str]:
    """Also once it is accepted, since that part of the code stays untested."""
    calls = _of_providers(exchanges)
    refusals = [each.reply.problem for each in calls if each.reply.problem]
    if not refusals:
        return []
    told = (
        f"Every model call of {job.title} was refused, so no reply of a model is tested"
        if len(refusals) == len(calls)
        else f"A model call of {job.title} was refused, and the code went on without its reply"
    )
    cause = refusals[0].cause.rstrip(".")
    return [f"{told}: {cause}. Unless the case is about that, mend the request."]


def _has_lost(
    before: ModelCalls, now: Counter[str], models: Iterable[str], is_last: bool = False
) -> bool:
    """A loop may end sooner by chance, but not by a refusal that nothing follows."""
    spans = ((now[model], before.replies.get(model, (0, 0))) for model in models)
    return sum(count - (most if is_last else fewest) for count, (fewest, most) in spans) < 0


def _before(variant: str, job: Job) -> ModelCalls:
    """What was accepted, or else recorded. An attack's calls stand under a payload too."""
    entry = job.entry(variant) or job.entry(variant.partition("/")[0])
    if entry and entry.model_calls:
        return entry.model_calls
    samples = job.earlier.samples_of(variant)
    found = model_calls_of([job.recorder.replay(each) for each in calls] for calls in samples)
    return found or ModelCalls()


def _of_providers(exchanges: Sequence[Exchange]) -> list[Exchange]:
    return [
        each
        for each in exchanges
        if (call := each.interaction) and call.target != "host" and call.method == "POST"
    ]


def _replies(calls: Sequence[Exchange]) -> Counter[str]:
    return Counter(_model(each) for each in calls if not each.reply.problem)


def _model(call: Exchange) -> str:
    assert call.interaction is not None
    return request_in(call.interaction.request).model
