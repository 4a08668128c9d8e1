"""A real Gitea on loopback, with its users, and the protocol by which it hands jobs to a runner."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import httpx

USERS = ("acme", "outsider")
_SETTINGS = """\
RUN_USER = {user}
WORK_PATH = {folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 20000
[security]
INSTALL_LOCK = true
[actions]
ENABLED = true
DEFAULT_ACTIONS_URL = self
[cron.update_checker]
ENABLED = false
"""


def until(what, found, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := found()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.2)
    return value


class Gitea:
    def __init__(self, port, tokens):
        self.host, self.tokens = f"127.0.0.1:{port}", tokens
        self.url = f"http://{self.host}"
        self.http = httpx.Client(base_url=self.url, trust_env=False, timeout=60)

    def api(self, method, path, user="acme", **body):
        headers = {"authorization": f"token {self.tokens[user]}"}
        answer = self.http.request(method, f"/api/v1/{path}", json=body or None, headers=headers)
        assert answer.is_success, f"{method} {path}: {answer.status_code} {answer.text}"
        return answer.json() if answer.content else None

    def remote(self, repository, user="acme"):
        return f"http://{user}:{self.tokens[user]}@{self.host}/{repository}.git"

    def is_up(self):
        with suppress(httpx.TransportError):
            return self.http.get("/api/v1/version").is_success
        return False


class Queue:
    """Registers as a repository's runner. Gitea's own runner is not on conda-forge."""

    def __init__(self, gitea, repository):
        self._gitea, self._headers = gitea, {}
        token = gitea.api("POST", f"repos/{repository}/actions/runners/registration-token")["token"]
        own = self._call("Register", name="act", token=token, labels=["ubuntu-latest"])["runner"]
        self._headers = {"x-runner-uuid": own["uuid"], "x-runner-token": own["token"]}

    def waiting(self):
        return self._call("FetchTask", tasksVersion=0).get("task")

    def finish(self, task, passed):
        result = "RESULT_SUCCESS" if passed else "RESULT_FAILURE"
        now = datetime.now(UTC).isoformat()
        self._call("UpdateTask", state={"id": task["id"], "result": result, "stoppedAt": now})

    def _call(self, method, /, **body):
        path = f"/api/actions/runner.v1.RunnerService/{method}"
        answer = self._gitea.http.post(path, json=body, headers=self._headers)
        assert answer.is_success, answer.text
        return answer.json()


@contextmanager
def serving(tools):
    """`tools` is the folder with Gitea's program."""
    folder = Path(tempfile.mkdtemp(prefix="invary-gitea-"))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # Gitea refuses to run as root, and nobody may be unable to reach the checkout.
    as_user = {"user": "nobody"} if os.geteuid() == 0 else {}
    user = as_user.get("user") or folder.owner()
    (folder / "app.ini").write_text(_SETTINGS.format(user=user, folder=folder, port=port))
    for path in (folder, folder / "app.ini") if as_user else ():
        shutil.chown(path, user)
    command = [shutil.copy(tools / "gitea", folder), "-w", folder, "-c", folder / "app.ini"]
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "USER": user}
    settings = {"env": env, "cwd": folder, **as_user}

    def admin(words):
        ran = subprocess.run([*command, *words.split()], capture_output=True, text=True, **settings)
        assert not ran.returncode, ran.stdout + ran.stderr
        return ran.stdout.split()[-1]

    admin("migrate")
    tokens = {
        name: admin(
            f"admin user create --username {name} --random-password --email {name}@example.invalid "
            "--must-change-password=false --access-token"
        )
        for name in USERS
    }
    with (folder / "log").open("w") as log:
        process = subprocess.Popen([*command, "web"], stdout=log, stderr=log, **settings)
    try:
        gitea = Gitea(port, tokens)
        until("Gitea", gitea.is_up, 120)
        yield gitea
    finally:
        process.kill()
        process.wait()
        shutil.rmtree(folder, ignore_errors=True)
