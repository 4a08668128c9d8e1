"""Writes the README's pictures, from runs of the real recordings that this repository holds."""

import io
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml
from rich.console import Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

REPOSITORY = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(REPOSITORY / "tests"))

from support.browser import chromium, resize  # noqa: E402
from support.project import clean_environment  # noqa: E402

IMAGES = REPOSITORY / "docs/images"
INVARY = Path(sys.executable).with_name("invary")
RUN = "run triage --case charged-twice --cassettes tests/data/second-version"
COLUMNS = 112
INK, RED, GREEN, YELLOW = (227, 232, 240), (255, 123, 130), (102, 214, 142), (236, 193, 91)
THEME = TerminalTheme((21, 27, 36), INK, [INK, RED, GREEN, YELLOW, INK, INK, INK, INK])
# rich's own frame loads a font from the web.
FRAME = """<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>
.{unique_id}-matrix {{ font: {char_height}px ui-monospace, Menlo, Consolas, monospace }}
.{unique_id}-title {{ font: 18px sans-serif }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})" class="{unique_id}-matrix">{matrix}</g>
</svg>
"""


def invary(words, folder, exit_code):
    environment = clean_environment(FORCE_COLOR="1", NO_COLOR="", TERM="xterm")
    ran = subprocess.run(
        [INVARY, *words.split()], cwd=folder, env=environment, capture_output=True, encoding="utf-8"
    )
    if ran.returncode != exit_code:
        sys.exit(f"`invary {words}` exited with {ran.returncode}:\n{ran.stdout}{ran.stderr}")
    return ran.stdout


def picture_of_run():
    """As on the day of the recording, so that the picture does not change with the date."""
    printed = re.sub(r", up to [\d,]+ days? old", "", invary(RUN, REPOSITORY, 1))
    screen = Console(record=True, width=COLUMNS, file=io.StringIO())
    screen.print(Text.assemble(("$ ", "green"), (f"invary {RUN}", "bold")))
    screen.print(Text.from_ansi(printed.rstrip()))
    return screen.export_svg(title="", theme=THEME, code_format=FRAME, unique_id="t")


def write_bookshop(root):
    """The demo's suite and the shipped canary, each with the replies of a smaller model."""
    shutil.copytree(REPOSITORY / "invary_ci/starter/orders", root)
    invary("accept", root, 0)
    for name in ("suites/triage.yaml", "baselines/triage.json"):
        shutil.copy(REPOSITORY / name, root / name)
    for source, name in (
        ("suites/prompts", "suites/prompts"),
        ("cassettes/triage", "cassettes/triage"),
        ("cassettes/triage", "smaller-model/triage"),
        ("tests/data/second-version/triage", "smaller-model/triage"),
    ):
        shutil.copytree(REPOSITORY / source, root / name, dirs_exist_ok=True)
    own, shipped = (yaml.safe_load((f / "invary.yaml").read_bytes()) for f in (root, REPOSITORY))
    shipped["providers"] |= own["providers"]
    (root / "invary.yaml").write_text(yaml.safe_dump(shipped), "utf-8")


def draw_page():
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        write_bookshop(root := Path(folder) / "bookshop")
        invary("run --cassettes smaller-model --html report.html", root, 1)
        resize(browser, 1300, 630)
        browser.get((root / "report.html").as_uri())
        browser.save_screenshot(IMAGES / "page.png")


if __name__ == "__main__":
    IMAGES.mkdir(exist_ok=True)
    (IMAGES / "run.svg").write_text(picture_of_run(), "utf-8")
    draw_page()
