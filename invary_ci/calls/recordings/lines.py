"""The lines at which a recording's calls stand, which its parser does not keep."""

import re

_YAML_LIST = r"(?m)^(?:http_)?interactions:[ \r]*\n(?:[ \r]*(?:#.*)?\n){0,20}( *-)\s"
# The key that each call has once: `scope` in nock, and `request` in all others.
_JSON_KEY = r'(?m)^([ \t]{0,40}"(?:request|scope)") ?:'


def lines_of_calls(text: str) -> list[int]:
    """Goes by the first call's indentation. Empty where calls have no lines of their own."""
    is_json = text.lstrip()[:1] in "{["
    first = re.search(_JSON_KEY if is_json else _YAML_LIST, text)
    if first is None:
        return []
    lines, line, at = [], 1, 0
    for match in re.compile(rf"\n{re.escape(first[1])}[\s:]").finditer(text, first.start(1) - 1):
        line += text.count("\n", at, match.start() + 1)
        at = match.start() + 1
        lines.append(line)
    return lines
