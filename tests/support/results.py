from invary_ci.results.result import NO_USAGE, Result


def make_result(**given):
    """A result for a renderer, with nothing in the fields that are not given."""
    blank = {
        "kind": "contract",
        "change": None,
        "silent_breaker": False,
        "findings": (),
        "failed": {},
    }
    return Result(
        **blank | {"problem": None, "before": None, "models": (), "usage": NO_USAGE} | given
    )
