"""`invary demo`."""

import os
import tempfile
from contextlib import nullcontext
from pathlib import Path

import click

from invary_ci.cli import flags, output, reports
from invary_ci.cli.accept import describe
from invary_ci.common.errors import InvaryError
from invary_ci.common.files import write_text
from invary_ci.operations.accept import accept
from invary_ci.report.blocks import Mark
from invary_ci.run.job import Options
from invary_ci.run.loop import run_suites
from invary_ci.starter.project import shipped_files, starter_files
from invary_ci.starter.simulated import MODELS, UPDATED_MODEL, simulated_endpoint


@click.command("demo")
@click.option(
    "--keep", type=flags.PATH, metavar="DIR", help="Leave the project in this new folder."
)
def command(keep: Path | None) -> int:
    """Watch Invary catch a regression, and a change of model. It needs no key.

    The first is on a simulated endpoint, on loopback. The second replays real recordings.

    \b
    Example:
      invary demo --keep invary-demo
    """
    if keep and keep.exists() and any(keep.iterdir()):
        raise InvaryError("is not empty", "Name a new folder.", str(keep))
    os.environ["no_proxy"] = "127.0.0.1"
    with nullcontext(keep) if keep else tempfile.TemporaryDirectory() as folder:
        _play(Path(folder).absolute())
        _replay(Path(folder).absolute() / "orders")
    output.say("\nTo try it on your own models: invary init")
    return 0


def _play(root: Path) -> None:
    with simulated_endpoint() as endpoint:
        providers = {model: {"base_url": endpoint.base_url, "model": model} for model in MODELS}
        for name, text in starter_files(providers).items():
            if name == "suites/triage.yaml":  # one provider is enough to show a canary
                text = text.replace("kind: canary\n", f"kind: canary\nproviders: [{MODELS[0]}]\n")
            write_text(root / name, text)
        project, suites = flags.load(root, ())
        output.say(
            "The replies in steps 1 to 3 are SIMULATED by a loopback endpoint. No model is called."
        )
        _step("1. Record two suites: invary run --mode record")
        reports.print_report(run_suites(project, suites, Options(mode="record")), verbose=True)
        _step("2. Store the baseline, so that those flips are known: invary accept")
        output.show(map(describe, accept(project, suites, Options(), None)[0]))
        endpoint.version = 2
        _step(f"3. {UPDATED_MODEL} is updated under the same name: invary run weather --mode live")
        report = run_suites(*flags.load(root, ["weather"]), Options(mode="live"))
        reports.print_report(report)
    if not any(result.change == "regressed" for result in report.results):
        raise InvaryError("the demo showed no regression", "Check that loopback is not blocked.")


def _replay(root: Path) -> None:
    for name, text in shipped_files("orders").items():
        write_text(root / name, text)
    project, suites = flags.load(root, ())
    _step("4. A suite of inputs alone, with real recordings of SmolLM2-360M: invary accept")
    output.say((root / suites[0].file).read_text("utf-8"))
    accept(project, suites, Options(), None)
    _step("5. SmolLM2-135M answers under the same name: invary run --cassettes smaller-model")
    reports.print_report(run_suites(project, suites, Options(cassettes=root / "smaller-model")))


def _step(title: str) -> None:
    output.show(lines=[[], [Mark(f"━━ {title}", "strong")], []])
