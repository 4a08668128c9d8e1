"""Two checks that Invary does not have. Each is one function, and nothing else names it."""

from invary_ci.agents.checks.checked import episode_check
from invary_ci.checks.finding import Flaw, Span
from invary_ci.checks.replies.contract import reply_check


@reply_check("Ask the model to keep its voice down.")
def no_shouting(reply):
    text = reply.choice.text
    if (at := text.find("SUNNY")) >= 0:
        yield Flaw("a word is in capitals", span=Span.at(text, at))


@episode_check("Say something, even when the model does not.", is_harm=True)
def never_silent(checked):
    if any(not run.answer for run in checked.episode.reporting):
        yield Flaw("the user got no word")
