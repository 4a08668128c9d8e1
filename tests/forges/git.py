"""Real git, under the loopback GitHub and under the tests' checkouts."""

import os
import subprocess

_ENVIRONMENT = {
    "PATH": os.environ["PATH"],
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    **{f"GIT_{role}_NAME": "test" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "test@example.invalid" for role in ("AUTHOR", "COMMITTER")},
}


class Git:
    def __init__(self, folder):
        self.folder = folder

    def raw(self, *arguments, stdin=None, **env):
        return subprocess.run(
            ["git", *map(str, arguments)],
            cwd=self.folder,
            env=_ENVIRONMENT | env,
            input=stdin,
            capture_output=True,
            check=True,
        ).stdout

    def __call__(self, *arguments, **options):
        return self.raw(*arguments, **options).decode().strip()

    def resolve(self, name):
        try:
            return self("rev-parse", "--verify", name)
        except subprocess.CalledProcessError:
            return None
