"""Writes docs/reference.md, from reference.md.in and the descriptions in the code.

Run it with `make reference`.
"""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from string import Template
from types import SimpleNamespace

import click
import yaml

import invary_ci
from invary_ci.agents.suite.usual_cases import usual_cases
from invary_ci.checks.check import CHECKS
from invary_ci.checks.formats import FORMATS as SCHEMA_FORMATS
from invary_ci.cli.main import invary
from invary_ci.kinds.editor_schemas import editor_schemas
from invary_ci.kinds.loader import KINDS
from invary_ci.project.providers import FROM_ENVIRONMENT, PRESETS, PROVIDER
from invary_ci.project.references import FILE
from invary_ci.project.shapes import Shape
from invary_ci.pytest_plugin import pytest_addoption
from invary_ci.wire.formats import FORMATS

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs/reference.md"
Key = tuple[str, Shape]

# What is inside these keys has a section of its own.
SECTIONS = {
    "app": "the-app-key",
    "agent": "the-agent-key",
    "assert": "assertions",
    "hold": "traits",
    "inject": "faults",
    "phrasings": "payloads",
    "outcome": "outcomes",
    "backend": "the-backend-key",
}
# Inside another key, these mean the same everywhere, so only the first of each is described.
PLAIN = ("tool", "call", "args")
EVERYWHERE = ("description", "providers", "samples", "pass_rate", "hold", "assert", "cases")
FAMILIES = {
    "Tool calls": ("call", "loop"),
    "Every reply": ("reply", "trace"),
    "Answers and your own code": ("answer", "app"),
    "Agents": ("episode",),
    "Attacks": ("attack",),
}


def table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in (titles, *rows)]
    head, *body = (f"| {line} |" for line in lines)
    return "\n".join([head, "|---" * len(titles) + "|", *body])


def listed(names: Iterable[object]) -> str:
    return ", ".join(f"`{name}`" for name in dict.fromkeys(names))


def also_takes(names: Sequence[str], has_others: bool) -> str:
    return f"It {'also ' if has_others else ''}takes {listed(names)}." if names else ""


def with_shared(titles: Sequence[str], rows: Sequence[Sequence[str]], shared: Sequence[str]) -> str:
    """A table, and the names that another one describes."""
    return f"{table(titles, rows) if rows else ''}\n\n{also_takes(shared, bool(rows))}".strip()


def first_paragraph(text: str | None) -> str:
    return " ".join(inspect.cleandoc(text or "").split("\n\n")[0].split())


def commands() -> Iterator[str]:
    context, described = click.Context(invary), set[tuple[str, str | None]]()
    # `run` comes first, since the others take their flags from it.
    for name in sorted(invary.list_commands(context), key=lambda name: name != "run"):
        command, rows, shared = invary.get_command(context, name), [], []
        assert command
        for flag in command.params:
            if not isinstance(flag, click.Option) or flag.hidden:
                continue
            assert flag.help, f"{flag.opts} of `invary {name}` has no help"
            if (flag.opts[-1], flag.help) in described:
                shared += [flag.opts[-1]] if flag.opts[-1] != "--directory" else []  # said once
                continue
            described.add((flag.opts[-1], flag.help))
            spelling, _ = flag.get_help_record(context) or ()
            default = f" Default: `{flag.default}`." if flag.show_default else ""
            rows.append((f"`{spelling}`", flag.help + default))
        arguments = [word for each in command.params for word in each.get_usage_pieces(context)]
        usage = f"`invary {name} {' '.join(arguments)}`: " if arguments else ""
        yield f"### invary {name}\n\n{usage}{first_paragraph(command.help)}"
        if flags := with_shared(("flag", "meaning"), rows, shared):
            yield flags


def forms(shape: Shape) -> Iterator[Shape]:
    """The shape, and each form that it allows or holds a list or a mapping of."""
    yield shape
    for part in (*shape.get("anyOf", ()), shape.get("items"), shape.get("additionalProperties")):
        if isinstance(part, dict):
            yield from forms(part)


def keys_of(*shapes: Shape) -> list[Key]:
    """Each once, and without those that a shape has only to refuse them."""
    keys: list[Key] = []
    for form in (form for shape in shapes for form in forms(shape)):
        own = form.get("properties", {}).items()
        keys += [key for key in own if key not in keys and "not" not in key[1]]
    return keys


def find(name: str, *shapes: Shape) -> Shape:
    return next(shape for key, shape in keys_of(*shapes) if key == name)


def meaning(name: str, shape: Shape) -> str:
    assert shape.get("description"), f"the key `{name}` has no description"
    text: str = shape["description"]
    plain = (form for form in forms(shape) if "enumDescriptions" not in form)
    words = [word for form in plain for word in form.get("enum", ()) if isinstance(word, str)]
    if name in SECTIONS:
        return f"{text} See [{SECTIONS[name].replace('-', ' ')}](#{SECTIONS[name]})."
    if name != "preset" and any(f"`{word}`" not in text for word in words):
        return f"{text} Values: {listed(words)}."
    return text


def explained_words(title: str, shape: Shape) -> str:
    form = next(form for form in forms(shape) if "enumDescriptions" in form)
    rows = zip((f"`{word}`" for word in form["enum"]), form["enumDescriptions"], strict=True)
    return table((title, "meaning"), rows)


class KeyTables:
    """Describes each key once, and only names it where it occurs again."""

    def __init__(self) -> None:
        self._described = keys_of(FILE, FROM_ENVIRONMENT)  # the page's first section has these

    def of(self, shape: Shape, closed: str = "") -> str:
        """What is inside the key `closed` is left to another table."""
        keys = keys_of(shape)
        shared = self._shared(keys)
        rows = [row for key in keys for row in self._rows(key, "", closed)]
        return with_shared(("key", "meaning"), rows, shared)

    def of_kind(self, kind: str, wanted: Callable[[str], bool]) -> str:
        shapes = KINDS[kind].shapes()
        suite, case = suite_keys(*shapes.values())
        plain = [key for side in suite_keys(shapes[""]) for key in side]
        keys = [key for key in (*plain, *suite, *case) if key[0] != "kind" and wanted(key[0])]
        rows, shared = [], []
        for key in (key for number, key in enumerate(keys) if key not in keys[:number]):
            places = [] if key in suite and key in case else ["suite" if key in suite else "case"]
            places += ["with `app`"] if key in case and key not in plain else []
            shared += self._shared([key])
            for number, (name, text) in enumerate(self._rows(key, "", "cases")):
                where = f" ({', '.join(places)})" if places and not number else ""
                if (name + where, text) not in rows:
                    rows.append((name + where, text))
        return with_shared(("key", "meaning"), rows, shared)

    def _shared(self, keys: Iterable[Key]) -> list[str]:
        general = keys_of(FILE, FROM_ENVIRONMENT)
        return [key[0] for key in keys if key in self._described and key not in general]

    def _rows(self, key: Key, prefix: str, closed: str) -> Iterator[tuple[str, str]]:
        if key in self._described:
            return
        self._described.append(key)
        name, shape = key
        inner = [] if name in (*SECTIONS, closed) else keys_of(shape)
        known = {each for each, _ in self._described}.intersection(PLAIN)
        self._described += [each for each in inner if each[0] in known and name != "invariants"]
        also = also_takes(self._shared(inner), any(each not in self._described for each in inner))
        yield f"`{prefix}{name}`", f"{meaning(name, shape)} {also}".strip()
        is_by_name = any(isinstance(f.get("additionalProperties"), dict) for f in forms(shape))
        for each in inner:
            yield from self._rows(each, f"{prefix}{name}.{'NAME.' * is_by_name}", closed)


def suite_keys(*shapes: Shape) -> tuple[list[Key], list[Key]]:
    """Those of a suite, and those of its cases."""
    keys = keys_of(*shapes)
    return keys, keys_of(*(shape for name, shape in keys if name == "cases"))


def key_sections() -> dict[str, str]:
    tables, schemas = KeyTables(), editor_schemas()
    sections = {"suites": tables.of_kind("contract", lambda name: name in EVERYWHERE)}
    for kind in KINDS:
        sections[kind] = tables.of_kind(kind, lambda name: name not in EVERYWHERE)

    faults, attacks = KINDS["faults"].shapes(), KINDS["attacks"].shapes()[""]
    inject = find("inject", find("cases", faults[""]))
    of_a_tool, of_the_model = (form for form in forms(inject["anyOf"][0]) if "properties" in form)
    return sections | {
        "settings": tables.of(schemas["config"], closed="providers"),
        "provider_keys": KeyTables().of(PROVIDER),
        "app": tables.of(find("app", faults["app"])),
        "agent": tables.of(find("agent", faults[""])),
        "backend": tables.of(find("backend", faults[""])),
        "world": tables.of(schemas["world"]),
        "assertions": KeyTables().of(find("assert", attacks)),
        "invariants": tables.of(schemas["invariants"], closed="checks"),
        "tool_fault": (injections := KeyTables()).of(of_a_tool),
        "model_fault": injections.of(of_the_model),
        "edits": explained_words("edit", find("vary", attacks)),
        "outcomes": explained_words("outcome", find("outcome", find("expect", attacks))),
        "phrasings": explained_words("phrasing", find("phrasings", attacks)),
        "traits": explained_words("trait", find("hold", attacks)),
        "stages": explained_words("`at`", find("at", inject)),
        "actions": explained_words("`do`", find("do", inject)),
        "model_actions": explained_words("`model`", find("model", inject)),
    }


def presets() -> str:
    rows = (
        (
            f"`{name}`",
            preset.model and f"`{preset.model}`",
            f"`{preset.wire}`",
            listed(preset.key_variables),
            ", ".join(f"{region}: `{url}`" for region, url in preset.urls.items()),
        )
        for name, preset in PRESETS.items()
    )
    return table(("preset", "model", "`wire`", "key", "URL by `region`"), rows)


def checks() -> Iterator[str]:
    files = {
        name: path.relative_to(ROOT).as_posix()
        for path in sorted((ROOT / "invary_ci").rglob("*.py"))
        for name in re.findall(
            r'(?m)(?:^@\w+_check\((?:.*\n)+?def |^declare\(\s*Check\(\s*")(\w+)',
            path.read_text("utf-8"),
        )
    }
    assert files.keys() == CHECKS.keys(), files.keys() ^ CHECKS.keys()
    assert {check.family for check in CHECKS.values()} <= set(chain(*FAMILIES.values()))
    for title, families in FAMILIES.items():
        own = [CHECKS[name] for name in files if CHECKS[name].family in families]
        assert all(check.summary for check in own), f"a check of {families} has no docstring"
        rows = ((f"[`{check.name}`](../{files[check.name]})", check.summary) for check in own)
        yield f"### {title}\n\n{table(('check', 'passes if'), rows)}"


def default_faults() -> str:
    def spelt(faults: dict[str, object] | list[dict[str, object]]) -> str:
        if isinstance(faults, list):
            return "; and ".join(map(spelt, faults))
        said = {k: ", ".join(v) if isinstance(v, list) else v for k, v in faults.items()}
        return ", ".join(f"{k}: `{v}`" for k, v in said.items() if (k, v) != ("tool", "each-write"))

    cases = usual_cases(speaks_protocol=True, has_model=True)
    rows = ((f"`{name}`", spelt(case["inject"])) for name, case in cases.items())
    return table(("case", "fault"), rows)


def action() -> dict[str, str]:
    definition = yaml.safe_load((ROOT / "action.yml").read_text("utf-8"))
    inputs = (
        (f"`{name}`", each["default"] and f"`{each['default']}`", each["description"])
        for name, each in definition["inputs"].items()
    )
    outputs = ((f"`{name}`", each["description"]) for name, each in definition["outputs"].items())
    return {
        "inputs": table(("input", "default", "meaning"), inputs),
        "outputs": table(("output", "meaning"), outputs),
    }


def python_names() -> Iterator[tuple[str, str]]:
    for name in invary_ci.__all__:
        value = getattr(invary_ci, name)
        has_signature = callable(value) and value is not invary_ci.InvaryError
        parts = (
            [p for p in inspect.signature(value).parameters if p[0] != "_"] if has_signature else []
        )
        assert value.__doc__, f"invary_ci.{name} has no docstring"
        yield f"`{name}`", first_paragraph(value.__doc__), listed(parts)


def pytest_options() -> list[str]:
    flags: list[str] = []
    group = SimpleNamespace(addoption=lambda flag, **_: flags.append(flag))
    pytest_addoption(SimpleNamespace(getgroup=lambda _: group))
    return [flag for flag in flags if flag != "--invary"]


def page() -> str:
    template = Template((ROOT / "packaging/reference.md.in").read_text("utf-8"))
    return template.substitute(
        key_sections() | action(),
        commands="\n\n".join(commands()),
        presets=presets(),
        kinds=listed(KINDS),
        checks="\n\n".join(checks()),
        formats=listed(SCHEMA_FORMATS),
        usual_cases=default_faults(),
        sdk_variables=listed(name for wire in FORMATS.values() for name in wire.base_url_variables),
        python=table(("name", "meaning", "parameters or fields"), python_names()),
        pytest=listed(pytest_options()),
    )


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
