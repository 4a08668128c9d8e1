"""The real command, with modules of the tests imported first."""

import sys

import support.project


def add_toys(tmp_path, monkeypatch, *modules):
    tests = str(support.project.REPOSITORY / "tests")
    launcher = tmp_path / "invary-with-toys"
    launcher.write_text(
        f"#!{sys.executable}\nimport sys\nsys.path.append({tests!r})\n"
        f"import {', '.join(modules)}\nfrom invary_ci.cli.main import main\nmain()\n"
    )
    launcher.chmod(0o755)
    monkeypatch.setattr(support.project, "INVARY", str(launcher))
