"""Installed outside the checkout, with the dependencies that this environment already has."""

import shutil
import subprocess
import sys

import pytest
from support.project import REPOSITORY, clean_environment


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_once_installed(tmp_path, source):
    clone, site = tmp_path / "clone", tmp_path / "site"
    shutil.copytree(REPOSITORY / "invary_ci", clone / "invary_ci")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(REPOSITORY / name, clone)
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--no-isolation", cwd=clone)
        (target,) = clone.glob("dist/*.whl")
    else:
        for words in (
            "init",
            "add .",
            "-c user.name=test -c user.email=test@localhost commit -m all",
        ):
            run("git", *words.split(), cwd=clone)
        target = f"git+{clone.as_uri()}"
    offline = ("--no-deps", "--no-index", "--no-build-isolation")
    run(sys.executable, "-m", "pip", "install", *offline, "--target", site, target)
    outside = {"cwd": tmp_path, "env": clean_environment(PYTHONPATH=str(site))}
    assert str(site) in run(sys.executable, "-c", "import invary_ci; print(invary_ci)", **outside)
    assert "FAIL: 2 regressions" in run(sys.executable, site / "bin/invary", "demo", **outside)
