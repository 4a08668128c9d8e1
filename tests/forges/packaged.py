"""The two actions as they are shipped. `make test-composite` and `make test-image` run these."""

import json
import os
import re
import subprocess
from pathlib import Path

import yaml
from forges.runner import BAD, input_variables, runner_files, start
from support.project import REPOSITORY

_OWNER = 1001


def with_defaults(action, inputs):
    declared = {name: about["default"] for name, about in action["inputs"].items()}
    return declared | {"job-key": "null"} | inputs


def through_a_regression_and_its_fix(team):
    team.record(tokyo=BAD)
    for module in ("yaml", "venv", "pip", "click"):
        team.project.write(f"{module}.py", "raise SystemExit('shadowed')")
    team.push()
    failed = team.pull_request({"fail-on": "any"}, env={"PYTHONPATH": "."})
    assert (failed.code, failed.outputs.get("regressions")) == (1, "1"), failed.log
    assert failed.commands("error")[0].properties["file"] == "suites/weather.yaml"
    assert "valid_json" in team.comment and "valid_json" in failed.report("junit")
    team.record()
    team.push()
    clean = team.pull_request()
    assert (clean.code, clean.outputs["verdict"]) == (0, "pass"), clean.log
    assert "resolved" in team.comment and "PASS" in clean.summary
    assert not list(clean.workspace.rglob("__pycache__"))
    return clean


def test_composite(team, tmp_path):
    action = yaml.safe_load((REPOSITORY / "composite/action.yml").read_text())
    (step,) = action["runs"]["steps"]

    def launch(folder, inputs, variables):
        given = with_defaults(action, inputs)
        own = {name: given[re.search(r"inputs\.(\S+)", v)[1]] for name, v in step["env"].items()}
        own |= {"GITHUB_ACTION_PATH": str(REPOSITORY / "composite"), "RUNNER_TEMP": str(tmp_path)}
        pip = {k: v for k, v in os.environ.items() if re.match("(?i)PIP_|SSL_|HTTPS_PROXY", k)}
        command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
        return start(command, folder, pip | runner_files(folder) | own | variables)

    team.launch = launch
    through_a_regression_and_its_fix(team)
    (venv,) = tmp_path.glob("invary-*")
    freeze = [venv / "bin/pip", "freeze", "--exclude", "invary-ci"]
    pinned = (REPOSITORY / "constraints.txt").read_text().split()
    assert set(subprocess.check_output(freeze, text=True).split()) - set(pinned) == set()


def test_image(team):
    store = Path(os.environ["INVARY_IMAGE_STORE"]).resolve()
    buildah = [
        "buildah",
        f"--root={store}/images",
        f"--runroot={store}/run",
        "--storage-driver=vfs",
    ]
    action = yaml.safe_load((REPOSITORY / "action.yml").read_text())

    def ask(*arguments):
        return subprocess.check_output([*buildah, *arguments], text=True).strip()

    # `buildah run` does not apply the entry point itself.
    entry = json.loads(ask("inspect", "--type=image", "localhost/invary"))["Docker"]["config"]
    container = ask("from", "--pull-never", "localhost/invary")

    def launch(folder, inputs, variables):
        for path in (folder, *folder.rglob("*")):
            os.chown(path, _OWNER, _OWNER)
        variables |= runner_files(Path("/github")) | input_variables(with_defaults(action, inputs))
        flags = ["--isolation=chroot", "--workingdir=/github/workspace", f"-v={folder}:/github"]
        flags += [f"--env={name}={value}" for name, value in variables.items()]
        return start([*buildah, "run", *flags, container, "--", *entry["Entrypoint"]], folder, {})

    team.launch = launch
    try:
        job = through_a_regression_and_its_fix(team)
    finally:
        ask("rm", container)
    assert {path.stat().st_uid for path in job.workspace.rglob("*")} == {_OWNER}
