"""Coverage-guided fuzzing of one parser. It needs atheris, and is no part of the test run.

PYTHONPATH=tests python tests/support/fuzz_parsers.py trace -max_total_time=60

Keep what it finds in tests/data/crashes/, named PARSER-ANYTHING.
"""

import random
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["invary_ci"]):
    from support.parsers import Parsers, damaged, seeds


def mutate(data, longest, seed):
    rng = random.Random(seed)
    try:
        return damaged(rng, data)[:longest] if rng.random() < 0.5 else atheris.Mutate(data, longest)
    except (ValueError, TypeError, RecursionError):
        return atheris.Mutate(data, longest)


def main(name, *flags):
    with tempfile.TemporaryDirectory() as project, tempfile.TemporaryDirectory() as corpus:
        parsers = Parsers(Path(project))
        for number, seed in enumerate(seeds()[name]):
            Path(corpus, str(number)).write_bytes(seed)
        arguments = [sys.argv[0], corpus, "-max_len=8000", *flags]
        atheris.Setup(arguments, lambda data: parsers.parse(name, data), custom_mutator=mutate)
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
