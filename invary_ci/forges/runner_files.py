"""The files through which a step gives the runner its outputs and its summary."""

import secrets
from collections.abc import Mapping
from pathlib import Path

MAX_SUMMARY_BYTES = 1_000_000  # past 1,048,576 the runner drops the whole summary


def set_outputs(environ: Mapping[str, str], outputs: Mapping[str, str]) -> None:
    end = secrets.token_hex(16)
    lines = (
        f"{name}={value}\n" if value.isprintable() else f"{name}<<{end}\n{value}\n{end}\n"
        for name, value in outputs.items()
    )
    _append(environ.get("GITHUB_OUTPUT"), "".join(lines))


def add_summary(environ: Mapping[str, str], markdown: str) -> None:
    _append(environ.get("GITHUB_STEP_SUMMARY"), markdown)


def _append(path: str | None, text: str) -> None:
    if path:
        with Path(path).open("ab") as stream:
            stream.write(text.encode("utf-8", "backslashreplace"))
