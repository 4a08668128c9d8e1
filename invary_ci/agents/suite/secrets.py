"""Fixtures end up in cassettes, reports and prompts, so they may hold nothing real."""

import re

from invary_ci.base.node import Node

_SECRETS = {
    "an API key": r"\b(?:sk|rk)[-_](?=[\w-]*\d)[\w-]{20,}|\bAIza[\w-]{35}|\bhf_[A-Za-z0-9]{30,}",
    "a GitHub or GitLab token": r"\bgh[pousr]_[A-Za-z0-9]{30,}|\b(?:github_pat_|glpat-)[\w-]{20,}",
    "an AWS access key": r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b",
    "a Slack token": r"\bxox[abeprs]-[\w-]{10,}",
    "a private key": r"-----BEGIN [A-Z ]*PRIVATE KEY",
    "a signed web token": r"\beyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,}",
    "a GLM key": r"\b[0-9a-f]{32}\.[A-Za-z0-9]{16}\b",
    "a URL with a password": r"://[^\s/:@]{1,100}:[^\s/@]{8,100}@",
}
_PATTERNS = {what: re.compile(pattern) for what, pattern in _SECRETS.items()}


def refuse_secrets(node: Node) -> None:
    if isinstance(node.value, str):
        refuse_secret_text(node.value, node)
        return
    for child in node.value.values() if isinstance(node.value, dict) else node.value:
        refuse_secret_text(child.key, child)
        refuse_secrets(child)


def refuse_secret_text(text: str, node: Node) -> None:
    for what, pattern in _PATTERNS.items():
        if pattern.search(text):  # the value itself is never shown
            remedy = "Write plainly made-up text; Invary plants its own marker. If real, revoke it."
            raise node.error(f"this looks like a real secret ({what})", remedy)
