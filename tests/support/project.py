"""A user's repository in a temporary folder, and the real command run in it."""

import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import yaml

from support.launcher import run_forked

REPOSITORY = Path(__file__).parents[2]
INVARY = _INSTALLED = str(Path(sys.executable).with_name("invary"))  # a test may set the first
WEATHER_TOOL = json.loads((REPOSITORY / "examples/tool-schema.json").read_text())
# For a machine that is kept busy: the tests' own time limits are so many times as long.
SLACK = float(os.environ.get("INVARY_TEST_SLACK", 1))
_AT_START = ("PYTHON", "LC_", "LANG", "TZ", "LD_")


def clean_environment(**more):
    """No key, proxy or CI variable of this machine reaches the command."""
    kept = {name: os.environ[name] for name in ("HOME", "LANG", "TMPDIR") if name in os.environ}
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return {**kept, "PATH": path, "COLUMNS": "160", "INVARY_DEBUG": "1", **more}


def run_invary(arguments, folder, variables, timeout=180, stderr=subprocess.PIPE):
    """The real command, as `subprocess.run` would run it. `stderr` may be STDOUT."""
    words, timeout = list(map(str, arguments)), timeout * SLACK
    environment = {name: str(value) for name, value in clean_environment(**variables).items()}
    # Python itself reads these, as it starts.
    is_read_at_start = any(name.startswith(_AT_START) for name in variables)
    if sys.platform == "linux" and not is_read_at_start and INVARY == _INSTALLED:
        ended = run_forked(words, folder, environment, timeout, stderr == subprocess.STDOUT)
        return subprocess.CompletedProcess([INVARY, *words], *ended)
    return subprocess.run(
        [INVARY, *words],
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=stderr,
        encoding="utf-8",
        timeout=timeout,
    )


@dataclass
class Ran:
    code: int
    out: str
    err: str
    report: dict | None = None

    @property
    def text(self):
        return self.out + self.err

    @property
    def results(self):
        return self.report["results"]

    def result(self, **wanted):
        (found,) = [
            r for r in self.results if all(r[key] == value for key, value in wanted.items())
        ]
        return found

    def causes(self, **wanted):
        findings = self.result(**wanted)["findings"]
        return {f["check"] for f in findings if f["state"] == "fail" and not f["caused_by"]}


class Project:
    def __init__(self, root):
        self.root = root
        self.env = {}
        root.mkdir(parents=True, exist_ok=True)

    def write(self, name, content):
        """Bytes as they are, text dedented, and a value as JSON or YAML by the file's suffix."""
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            content = textwrap.dedent(content).lstrip("\n").encode()
        elif not isinstance(content, bytes) and name.endswith(".json"):
            content = json.dumps(content).encode()
        elif not isinstance(content, bytes):
            content = yaml.safe_dump(content, allow_unicode=True, sort_keys=False).encode()
        path.write_bytes(content)
        # Python misses an edit that keeps a file's size and comes within the same second.
        for compiled in path.parent.glob("__pycache__/*.pyc") if path.suffix == ".py" else ():
            compiled.unlink()
        return path

    def read(self, name):
        return (self.root / name).read_text("utf-8")

    def providers(self, settings=None, samples=3, **endpoints):
        """Writes invary.yaml. No call is retried unless `settings` says so.

        `samples=None` leaves the default, under which a first recording takes longer.
        """
        listed = {
            name: {"base_url": endpoint.url, "model": "m", "retries": 0, **(settings or {})}
            for name, endpoint in endpoints.items()
        }
        defaults = {"defaults": {"samples": samples}} if samples else {}
        self.write("invary.yaml", {"providers": listed} | defaults)

    def contract(self, cases=None, name="weather", **keys):
        cases = cases or {"tokyo": {"input": "Weather in Tokyo?"}}
        suite = {"kind": "contract", "tools": [WEATHER_TOOL], **keys, "cases": cases}
        self.write(f"suites/{name}.yaml", suite)

    def snapshot(self, *folders):
        folders = folders or ("cassettes", "baselines")
        paths = (path for folder in folders for path in (self.root / folder).rglob("*"))
        return {p.relative_to(self.root).as_posix(): p.read_bytes() for p in paths if p.is_file()}

    def start(self, *arguments, env=None):
        return subprocess.Popen(
            [INVARY, *map(str, arguments)],
            cwd=self.root,
            env=clean_environment(**self.env | (env or {})),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )

    def invary(self, *arguments, env=None, timeout=180):
        done = run_invary(arguments, self.root, self.env | (env or {}), timeout)
        assert "Traceback" not in done.stderr, done.stderr
        return Ran(done.returncode, done.stdout, done.stderr)

    def reported(self, *arguments, **options):
        """Runs a command with --json, and reads the report if there is one."""
        path = self.root / ".report.json"
        path.unlink(missing_ok=True)
        ran = self.invary(*arguments, "--json", path, **options)
        ran.report = json.loads(path.read_text("utf-8")) if path.exists() else None
        return ran

    def run(self, *arguments, **options):
        return self.reported("run", *arguments, **options)

    def record_and_accept(self, *arguments):
        recorded = self.run("--mode", "record", *arguments)
        accepted = self.invary("accept")
        assert accepted.code == 0, accepted.text
        return recorded
