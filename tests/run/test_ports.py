import subprocess
import sys

from invary_ci.run.ports import Port

ANOTHER_RUN = """
import random, sys
from invary_ci.run.ports import Port

random.sample = lambda ports, tries: [int(sys.argv[1])]
print(Port().number)
"""


def port_of_another_run(drawn):
    return int(subprocess.check_output([sys.executable, "-c", ANOTHER_RUN, str(drawn)]))


def test_another_run_does_not_take_a_port_while_its_service_starts():
    port = Port()
    port.hand_over()
    assert port_of_another_run(port.number) != port.number
    port.release()
    assert port_of_another_run(port.number) == port.number
