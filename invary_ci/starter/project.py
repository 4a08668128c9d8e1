"""A small project to start from, and the lines that it needs in .gitattributes and .gitignore."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from invary_ci.kinds.editor_schemas import editor_line, schema_files
from invary_ci.project.providers import READY_PRESETS

_CONFIG = """\
# Suites run on every provider listed here, unless they name their own.
providers:
{listed}
  # my-server:
  #   base_url: http://127.0.0.1:8000/v1
  #   model: my-model
  #   api_key_env: MY_SERVER_KEY  # leave out for a server with no key
"""


def starter_files(
    providers: Mapping[str, Mapping[str, str]], suites: Mapping[str, str] | None = None
) -> dict[str, str]:
    """Texts by path. `suites` take the place of the examples. Other presets are comments."""
    lines = []
    for name, settings in providers.items():
        lines += [
            f"  {name}:",
            *(f"    {k}: {json.dumps(v, ensure_ascii=False)}" for k, v in settings.items()),
        ]
    lines += [
        f"  # {name}: {{model: {p.model}}}"
        for name, p in READY_PRESETS.items()
        if name not in providers
    ]
    config = _CONFIG.format(listed="\n".join(lines))
    suites = shipped_files("files") if suites is None else suites
    texts = {"invary.yaml": config, **suites}
    for name in [name for name in texts if name.endswith(".yaml")]:
        schema = {"invary.yaml": "config", "invariants.yaml": "invariants"}.get(name, "suite")
        texts[name] = editor_line(schema, name) + texts[name]
    return texts | schema_files()


def shipped_files(name: str) -> dict[str, str]:
    """The texts in a folder of this package, by their paths in it."""
    folder = Path(__file__).with_name(name)
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text("utf-8") for path in paths}


_COMMENT = "# Invary: reviews fold cassettes away, and git keeps the line ends that Invary writes."
_RULES = {
    "/cassettes/**": "linguist-generated gitlab-generated -text",
    "/baselines/*.json": "text eol=lf",
}


def lacking_attributes(present: bytes) -> str:
    """What to add to the file. A team's own line for one of the folders stands."""
    patterns = (
        line.split()[0] for line in present.decode(errors="replace").splitlines() if line.strip()
    )
    covered = {pattern.lstrip("/").partition("/")[0] for pattern in patterns}
    lines = [f"{p} {rule}" for p, rule in _RULES.items() if p.split("/")[1] not in covered]
    return _appended(present, _COMMENT, *lines) if lines else ""


def lacking_ignores(present: bytes) -> str:
    """Likewise. A team's own line for the folder stands, even one that has git keep it."""
    if re.search(rb"(?m)^!?(?:\*\*)?/?\.invary(?:/|\s*$)", present):
        return ""
    return _appended(present, "# Invary's local files, which are never committed.", "/.invary/")


def _appended(present: bytes, *lines: str) -> str:
    gap = "" if not present else "\n" if present.endswith(b"\n") else "\n\n"
    return gap + "".join(f"{line}\n" for line in lines)
