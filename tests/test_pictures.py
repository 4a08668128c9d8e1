"""The README's picture of a terminal shows what the command prints today."""

import runpy
from xml.etree import ElementTree

from support.project import REPOSITORY


def lines_of(picture):
    """The text alone, since each release of rich lays it out a little differently."""
    return "".join(ElementTree.fromstring(picture).find("{*}g[@class]").itertext()).splitlines()


def test_the_picture_of_a_run_is_current():
    drawn = lines_of(runpy.run_path(str(REPOSITORY / "packaging/pictures.py"))["picture_of_run"]())
    stored = lines_of((REPOSITORY / "docs/images/run.svg").read_text("utf-8"))
    assert drawn[-1].startswith("FAIL")
    assert stored == drawn, "Run `make pictures`."
