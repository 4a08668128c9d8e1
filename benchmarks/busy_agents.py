"""The agents' tests that a delay could sway, twenty times over, beside a dozen busy processes.

The tests assert each verdict, so a run that passes gave the verdicts of an idle machine. Any other
arguments go to pytest, in place of `tests/agents -m timing`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

REPOSITORY = Path(__file__).parents[1]
# It ends with this script, however that is ended.
BUSY = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: sum(range(100_000))"


def failures_of(run, tests, slack, folder):
    """The tests that failed. Pytest's output and the projects stay in a folder of the run's own."""
    own = folder / f"run-{run}"
    own.mkdir()
    report = own / "junit.xml"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests]
    command += [f"--basetemp={own / 'tests'}", f"--junitxml={report}"]
    command += ["-o", "tmp_path_retention_policy=failed"]
    variables = os.environ | {"INVARY_TEST_SLACK": str(slack)}
    with (own / "output.txt").open("w") as output:
        code = subprocess.call(command, cwd=REPOSITORY, env=variables, stdout=output, stderr=output)
    cases = list(ElementTree.parse(report).iter("testcase")) if report.exists() else []
    failed = [
        case.get("name") for case in cases if {"failure", "error"} & {part.tag for part in case}
    ]
    if code and not failed:
        failed = [f"pytest exited with {code}"]
    said = f"{', '.join(failed)} failed; see {own}" if failed else f"no failure in {len(cases)}"
    print(f"run {run}: {said}", flush=True)
    return failed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--busy", type=int, default=12)
    parser.add_argument("--at-once", type=int, default=1, help="how many runs go side by side")
    parser.add_argument(
        "--slack", type=float, default=4, help="lengthens the tests' own limits, and not Invary's"
    )
    options, tests = parser.parse_known_args()
    folder = Path(tempfile.mkdtemp(prefix="busy-agents-"))
    tests = tests or ["tests/agents", "-m", "timing"]
    run = partial(failures_of, tests=tests, slack=options.slack, folder=folder)
    burners = [subprocess.Popen([sys.executable, "-S", "-c", BUSY]) for _ in range(options.busy)]
    try:
        with ThreadPoolExecutor(options.at_once) as pool:
            failures = list(pool.map(run, range(1, options.runs + 1)))
    finally:
        for burner in burners:
            burner.kill()
            burner.wait()
    for test, count in Counter(test for failed in failures for test in failed).most_common():
        print(f"{test} failed in {count} of {options.runs} runs")
    passed = failures.count([])
    print(f"{passed} of {options.runs} runs passed beside {options.busy} busy processes")
    return passed < options.runs


if __name__ == "__main__":
    sys.exit(main())
