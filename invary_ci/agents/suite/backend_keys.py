"""`backend:`, `mcp:` and `staging:` of a world file: the user's own services."""

import re
from urllib.parse import urlsplit

from invary_ci.agents.suite.world import Backend, Staging
from invary_ci.base.node import Node
from invary_ci.suite.config import Project
from invary_ci.suite.program import COMMAND, VALUES, read_command, read_values
from invary_ci.suite.shapes import BOOLEAN, TEXT, Shape, about, fields, number, record, settings

_STAGING_KEYS = {
    "ledger": about("Prints the service's effects as JSON.", COMMAND),
    "reset": about("Restores the service before each episode.", COMMAND),
    "headers": about("Sent with each call.", VALUES),
    "timeout": about("Seconds for the start, a call or a command. Default 30.", number(0.1, 3600)),
}
_PROCESS_KEYS = {
    "run": about("The command, started anew for each episode.", COMMAND),
    "env": about("More variables for that command.", VALUES),
    "parallel": about("Two of it share no state, so episodes may run at once.", BOOLEAN),
    "url_env": about("The variable in which the agent looks for the service's URL.", TEXT),
}
STAGING = record(_STAGING_KEYS)
BACKEND = record(
    {
        **_PROCESS_KEYS,
        "url": about("The base URL of a service that is already running.", TEXT),
        "url_path": about("Added to the URL that the agent is given, as in /api/v1.", TEXT),
        "ready": about("A path that answers 2xx once it is up. Default: $PORT is open.", TEXT),
        **_STAGING_KEYS,
    }
)
MCP_SERVER = record(
    _PROCESS_KEYS | {k: v for k, v in _STAGING_KEYS.items() if k != "headers"}, ["run"]
)


def read_backend(node: Node, shape: Shape, project: Project) -> Backend:
    if not node.is_mapping:
        raise node.mismatch("a mapping", "Write it as `{run: [python, service.py]}`.")
    given = fields(node, shape)
    if ("run" in given) == ("url" in given):
        remedy = "Give `run` for a service that Invary starts, or `url` for one that is running."
        raise node.error("a backend needs either `run` or `url`", remedy)
    if "url" in given and (unfit := given.keys() & {"env", "parallel", "ready", "url_path"}):
        raise given[min(unfit)].error(f"`{min(unfit)}` goes with `run`", "Remove it.")
    url = read_url(given["url"]).rstrip("/") if "url" in given else ""
    if re.search(r"[?#]|^\w+://[^/]*@", url):
        remedy = "Give only the host and a path. Credentials go in `headers`."
        raise given["url"].error("a base URL has no user, query or fragment", remedy)
    url_env = given["url_env"].text() if "url_env" in given else ""
    taken = r"PATH|PORT|INVARY_(?!BACKEND_URL|MCP_URL).*|(?:OPENAI|ANTHROPIC)_(?:BASE_URL|API_KEY)"
    if "url_env" in given and (
        not re.fullmatch(r"\w+", url_env, re.ASCII) or re.fullmatch(taken, url_env)
    ):
        remedy = "Name the variable that your agent reads, such as BANK_URL."
        raise given["url_env"].error(f"`{url_env}` cannot hold the service's URL", remedy)
    ready = given["ready"].text() if "ready" in given else ""
    if ready and not re.fullmatch(r"/[!-~]*", ready):
        raise given["ready"].error("`ready` is no path", "Write it as /health.")
    url_path = given["url_path"].text() if "url_path" in given else ""
    if url_path and not re.fullmatch(r"/[\w.~/-]*", url_path, re.ASCII):
        raise given["url_path"].error("`url_path` is no path", "Write it as /api/v1.")
    values, passed = read_values(given.get("env"), project)
    run = read_command(given["run"]) if "run" in given else ()
    parallel = "parallel" in given and given["parallel"].boolean()
    return Backend(run, url, url_env, ready, values, passed, parallel, url_path)


def read_staging(world: dict[str, Node], project: Project) -> Staging:
    """Its keys may stand under `staging`, `backend` or `mcp`."""
    given = dict(fields(world["staging"], STAGING)) if "staging" in world else {}
    for section in (world[key] for key in ("backend", "mcp") if key in world):
        for key, node in section.entries().items():
            if key in given:
                raise node.error(f"the world has `{key}` twice", "Keep one of them.")
            given |= {key: node} if key in _STAGING_KEYS else {}
    headers, passed = read_values(given.get("headers"), project)
    ledger, reset = (read_command(given[k]) if k in given else () for k in ("ledger", "reset"))
    return Staging(ledger, reset, headers, passed, **settings(given, STAGING))


def read_url(node: Node) -> str:
    try:
        url = urlsplit(node.text())
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        usable = False
    if not usable or re.search(r"[\s\x00-\x1f\x7f]", node.text()):
        raise node.error(f"`{node.key}` is no http or https URL", "Write it as https://HOST/PATH.")
    return node.text()
