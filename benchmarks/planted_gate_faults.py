"""Plants the faults of tests/support/gate_faults.py, one at a time, to see whether tests find them.

A state machine gets its usual seeds, or as many as INVARY_LAW_SEEDS says. Arguments select faults
by a part of their name, and `--in-code` selects those that need an application or tests.
"""

import io
import re
import sys
from contextlib import redirect_stdout
from multiprocessing import Pool
from pathlib import Path

import pytest

TESTS = Path(__file__).resolve().parents[1] / "tests"
sys.path.insert(0, str(TESTS))

from support.gate_faults import FAULTS  # noqa: E402
from support.toys import add_toys  # noqa: E402

MACHINE = TESTS / "gate/test_laws.py::test_no_sequence_of_steps_breaks_a_law"
CODE_MACHINE = TESTS / "gate/test_code_laws.py"
SEQUENCES = TESTS / "gate/test_wrong_verdicts.py"


class Planter:
    """A pytest plugin. The state machine runs Invary in this process, and a sequence in others."""

    def __init__(self, name):
        self.name = name

    @pytest.fixture(autouse=True)
    def planted(self, tmp_path, monkeypatch):
        FAULTS[self.name].plant(monkeypatch.setattr)
        planting = f"from support.gate_faults import FAULTS\nFAULTS[{self.name!r}].plant()\n"
        (tmp_path / "planting.py").write_text(planting)
        add_toys(tmp_path, monkeypatch, "planting")


def found_by(name):
    """What the tests say of this fault, or None if they pass."""
    sequence, machine = FAULTS[name].sequence, CODE_MACHINE if FAULTS[name].in_code else MACHINE
    test = f"{SEQUENCES}::{sequence}" if sequence else str(machine)
    with redirect_stdout(io.StringIO()) as output:
        code = pytest.main(["-qx", "--tb=short", "-pno:cacheprovider", test], [Planter(name)])
    if code == pytest.ExitCode.OK:
        return None
    said = output.getvalue()
    if law := re.search(r"Broken: (law \d+: .{,120})", said):
        seed = re.search(r"breaks_a_law\[(\d+)\]", said)[1]
        return f"seed {seed}, {law[1]}"
    if sequence and "AssertionError" in said and "Traceback" not in said:
        return "its sequence"
    raise RuntimeError(f"`{name}` broke the tests, and no law:\n{said[-3000:]}")


def main():
    words = sys.argv[1:] or [""]
    names = [name for name in FAULTS if any(word in name for word in words)]
    if "--in-code" in words:
        names = [name for name, fault in FAULTS.items() if fault.in_code]
    for name in names:  # a seam that has gone is told before any time is spent
        with pytest.MonkeyPatch.context() as patch:
            FAULTS[name].plant(patch.setattr)
    missed = 0
    print("| planted fault | found by |\n|---|---|")
    with Pool(maxtasksperchild=1) as pool:  # what a fault leaves in a cache must not meet the next
        for name, found in zip(names, pool.imap(found_by, names), strict=True):
            print(f"| {name} | {found or 'MISSED'} |", flush=True)
            missed += not found
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
