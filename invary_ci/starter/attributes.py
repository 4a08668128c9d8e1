"""The lines of .gitattributes that keep a project's diffs fit for review."""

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
    if not lines:
        return ""
    gap = "" if not present else "\n" if present.endswith(b"\n") else "\n\n"
    return gap + "".join(f"{line}\n" for line in (_COMMENT, *lines))
