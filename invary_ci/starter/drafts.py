"""What `invary init` proposes to write and say, with a command to watch or without one."""

import json
import os
import re
import shlex
import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.calls.secrets import Secrets
from invary_ci.common.errors import InvaryError
from invary_ci.common.secret_rules import tokens_in
from invary_ci.common.text import clip, counted, first_of
from invary_ci.project import aws
from invary_ci.project.program import OTHER_HOSTS
from invary_ci.project.providers import Provider
from invary_ci.starter import application, variables
from invary_ci.starter.application import INPUT, MANY_TESTS, EntryPoint, suite_of
from invary_ci.starter.entry_points import entry_point, input_for, interpreter_in
from invary_ci.starter.providers import (
    CalledProvider,
    Settings,
    keys_of,
    leads,
    provider_of,
    providers_called,
)
from invary_ci.starter.runners import GOTESTSUM, junit_keys, node_env
from invary_ci.starter.sightings import Command, SeenService, WatchedCommand
from invary_ci.starter.sources import (
    Source,
    keys_of_node_sdks,
    reaching_a_model,
    read_sources,
    with_imported,
)
from invary_ci.targets.app.spec import FUNCTION, START_SCRIPT
from invary_ci.wire.values import loads

_MOST_RUNS, _LOG_LINES = 5, 20
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)


class ProjectDraft(Struct, kw_only=True):
    providers: dict[str, Settings]
    suites: dict[str, str] | None = None  # texts by path. None: the examples
    to_watch: Sequence[str] = ()  # a command that leads to what was found in the source
    keys: list[Sequence[str]] = []  # that a recording needs, each as the variables that may hold it
    findings: list[str] = []  # told before the files are written
    notes: list[str] = []  # and after
    has_cassettes: bool = False  # of the team's own recorder, for every model call


def from_source(root: Path, providers: dict[str, Settings], is_named: bool) -> ProjectDraft:
    """If the user `is_named` the providers, their models are tested in place of the code's own."""
    sources = read_sources(root)
    reaching = reaching_a_model(sources)
    if (found := entry_point(root, reaching)) is None:
        files = first_of(sorted(source.name for source in reaching), 3)
        what = f"a model call in {files}, but no way to it that the source alone shows"
        said = f"found  {what if reaching else 'no code that calls a model'}"
        return ProjectDraft(providers=providers, findings=[said])
    entry, places, to_watch = found
    given = [key for each in providers.items() for key in provider_of(*each).secret_variables]
    read = {name for source in with_imported(reaching, sources) for name in source.variables}
    env = variables.unwatched_env(read, given)
    suites = suite_of(entry, {"model": "provider" if is_named else None, "env": env})
    findings = [f"found  a model call in {first_of(places, 3)}"]
    findings += [f"found  the variables {first_of(list(env), 8)}"] if env else []
    return ProjectDraft(providers=providers, suites=suites, to_watch=to_watch, findings=findings)


def from_watching(
    command: Command, listed: Mapping[str, Provider], asked: dict[str, Settings]
) -> ProjectDraft:
    """Raises InvaryError. The `asked` providers stand in for the one that is called most."""
    root, sources = command.root, read_sources(command.root)
    words, assigned = _words(command)
    shown = shlex.join(words)
    command.say(f"watching `{shown}`, with no key and no call let out")
    command, function = _to_run(replace(command, words=words), sources)
    named = variables.documented_variables(root).union(*(each.variables for each in sources))
    seen, needed = _watched(command, assigned, named)
    if not seen.model_calls:
        raise _no_call(root, seen, shown)
    called = providers_called(seen.model_calls, listed)
    draft = ProjectDraft(providers={each.provider.name: each.settings for each in called})
    tests = seen.calling_tests if seen.session else None
    suite: dict[str, Any] = {"providers": list(asked) or [called[0].provider.name]}
    app: dict[str, Any] = {"intercept": leads(called, listed, seen.environment)}
    if asked:
        replaced, *others = called
        wire = {key: value for key, value in replaced.settings.items() if key == "wire"}
        draft.providers = {each.provider.name: each.settings for each in others}
        draft.providers |= {name: wire | settings for name, settings in asked.items()}
        app = {"intercept": [replaced.base_url.partition("?")[0]]}
    is_own = not asked and not any(each.provider.name in listed for each in called[:1])
    is_own = is_own and any(c.model == called[0].provider.model for c in called[0].calls)
    # A run warns of a case that never asks for the provider's model, unless that is meant.
    is_one_model = is_own and len({call.model for call in seen.model_calls if call.wire}) == 1
    app = {"model": "provider" if asked else None if is_one_model else "own", **app}
    providers = [listed.get(n) or provider_of(n, own) for n, own in draft.providers.items()]
    named |= {*needed, *assigned, *variables.declared_variables(root)}
    named |= variables.keys_of_packages(seen, sources) if seen.uncalled_tools else set()
    env = variables.watched_env(seen, named, {k for p in providers for k in p.secret_variables})
    if seen.served and seen.stopped_by:
        env.pop("PORT", None)
        for name in re.findall(r"\{env\.(\w+)\}", json.dumps(seen.served.http)):
            env[name] = {"env": name, "default": variables.dummy_for(name)}
    env |= node_env(seen.session) if seen.session else {}
    hosts = application.hosts_of(seen, tests)
    app |= {"env": env, "hosts": hosts, **application.limits_of(seen)}
    to_hosts = seen.keys_to_hosts
    draft.keys = [names for each in providers for names in keys_of(each)]
    draft.keys += [[name] for name in sorted(to_hosts) if isinstance(env.get(name), dict)]
    passed = (name for name, own in env.items() if isinstance(own, dict) and "default" in own)
    other_keys = [name for name in passed if name not in to_hosts and OTHER_HOSTS in hosts]
    draft.findings = _findings(seen, called, hosts, tests)
    draft.has_cassettes = all(call.is_in_cassette for call in seen.model_calls)
    entry = _suites_entry(command, function, seen, draft.notes)
    if tests and len(tests) > MANY_TESTS:
        suite["samples"] = 3
    if entry and "junit" in entry.runner:  # a round has wider limits
        app = {key: value for key, value in app.items() if key not in ("timeout", "max_calls")}
    draft.suites = suite_of(entry, app, suite) if entry else {}
    draft.notes += _notes(root, seen, other_keys)
    return draft


def _words(command: Command) -> tuple[list[str], dict[str, str]]:
    """With the variables that the command sets, as a shell's would."""
    words, assigned = list(command.words), {}
    if len(words) == 1 and " " in words[0] and not (command.root / words[0]).exists():
        words = (
            ["sh", "-c", *words] if re.search(r"[|&;<>$'\"]", words[0]) else shlex.split(words[0])
        )
    words = words[1:] if words[0] == "env" and any(map(_ASSIGNMENT.match, words[1:2])) else words
    while len(words) > 1 and (found := _ASSIGNMENT.fullmatch(words[0])):
        assigned[found[1]], words = found[2], words[1:]
    if found_secret := next(tokens_in(" ".join([*words, command.input])), None):
        cause = f"the command holds {found_secret[0].what}, which the suite would store"
        raise InvaryError(cause, "Give it in a variable.")
    return words, assigned


def _to_run(command: Command, sources: Sequence[Source]) -> tuple[Command, EntryPoint | None]:
    """With the function that it calls, if the user named one."""
    words = command.words
    command = replace(command, local_ports={p for each in sources for p in each.local_ports})
    if len(words) > 1 or not re.fullmatch(FUNCTION, words[0]):
        is_tests = "pytest" in " ".join(words) or application.runs_tests(words)
        return replace(command, input=command.input or INPUT, may_serve=not is_tests), None
    given = loads(command.input)
    given = given if isinstance(given, dict) else command.input or input_for(sources, words[0])
    python = interpreter_in(command.root)
    function = EntryPoint({"python": words[0], "interpreter": python}, input=given)
    call = (python or "python", START_SCRIPT, "call", words[0])
    return replace(command, words=call, input=json.dumps(given)), function


def _watched(
    command: Command, assigned: Mapping[str, str], named: set[str]
) -> tuple[WatchedCommand, set[str]]:
    """With the keys that an error asked for.

    Code often chooses a provider by the keys that are set, so a dummy is added only on demand,
    or where nothing but an SDK reads it: a server may hide that SDK's error.
    """
    from invary_ci.starter.watching import watch  # it loads the proxy

    unnamed = keys_of_node_sdks(command.root) - named - variables.VENDORS_KEYS
    given = {name: variables.dummy_for(name) for name in unnamed}
    given |= variables.keyless_environment(command.root, assigned)
    seen, needed = watch(command, given), set[str]()
    for _ in range(_MOST_RUNS - 1):
        asked_for = variables.keys_asked_for(seen)
        wanted = asked_for or _other_keys(seen, named)
        if seen.stopped_by or not wanted:
            break
        command.say(f"again  with a dummy in {first_of(sorted(wanted), 4)}")
        given = seen.environment | {name: variables.dummy_for(name) for name in wanted}
        if "NoRegionError" in seen.log or "Region is missing" in seen.log:
            given |= aws.stand_ins("", given, "")
        again = watch(command, given)
        before, after = ({call.address for call in each.model_calls} for each in (seen, again))
        if not (before <= after if asked_for or not before else before == after):
            break
        seen, needed = again, needed | asked_for
    return seen, needed


def _other_keys(seen: WatchedCommand, named: set[str]) -> set[str]:
    """Those that might bring about a call, mend a tool, or show where a key is meant to be."""
    called = providers_called(seen.model_calls, {})
    names = set(filter(variables.is_key, named))
    if called and not seen.tool_errors and not any(each.doubts_key for each in called):
        names = names - variables.VENDORS_KEYS if seen.uncalled_tools else set()
    if not called:
        names |= {name for name in variables.VENDORS_KEYS if name.endswith("API_KEY")}
        names.update(aws.CREDENTIAL_VARIABLES[:2])
    return {name for name in names if not seen.environment.get(name)}


def _suites_entry(
    command: Command, function: EntryPoint | None, seen: WatchedCommand, notes: list[str]
) -> EntryPoint | None:
    """What a suite can run. A kind of command that gets a suite of its own is told apart here."""
    root, words = command.root, application.portable(command.root, command.words)
    if seen.session and seen.calling_tests:
        return application.tests_entry(root, seen, seen.session, command.words)
    if seen.session:
        notes.append("No suite was written: only an import called the model, and no test did.")
        return None
    if seen.served and seen.stopped_by:
        return _service_entry(command, seen.served, notes)
    if seen.stopped_by:
        notes.append(
            "No suite was written: the command did not end, and was not seen to listen. Watch your "
            "tests, or a script or a function that takes one input."
        )
        return None
    if function:
        return function
    if keys := junit_keys(root, words):
        if keys["run"][0] == "gotestsum" and not shutil.which("gotestsum"):
            notes.append(f"The suite needs gotestsum, which writes Go's JUnit: `{GOTESTSUM}`")
        return EntryPoint(runner=keys)
    if is_test_run := application.runs_tests(words):
        notes.append(
            "The command wrote no JUnit file, so the whole run is one case. For a case of each "
            "test, give it an option that names such a file."
        )
        words = ("sh", "-c", f"{shlex.join(words)} >&2")  # what it prints holds timings
    return EntryPoint({"run": words}, input=command.input, is_test_run=is_test_run)


def _service_entry(command: Command, served: SeenService, notes: list[str]) -> EntryPoint:
    if not served.command:
        notes.append("Before you record, make the service listen on the port in `PORT`.")
    if not served.http:
        notes.append("No request to the service was seen, so correct `app.http` in the suite.")
    http = served.http or {"route": "POST /chat", "body": {"message": "{input}"}}
    http, given = Secrets(command.root).redact_in((http, served.input or command.input))
    words = application.portable(command.root, served.command or command.words)
    return EntryPoint({"serve": words, "http": http}, input=given)


def _findings(
    seen: WatchedCommand,
    called: Sequence[CalledProvider],
    hosts: Mapping[str, str],
    tests: set[str] | None,
) -> list[str]:
    lines = []
    for each in called:
        models = sorted({call.model for call in each.calls} - {""})
        wires = sorted({call.wire or "another API" for call in each.calls})
        lines.append(
            f"{counted(len(each.calls), 'call')} to {each.provider.name} at "
            f"{each.calls[0].address.origin} ({', '.join(wires)})"
            + f", for {first_of(models, 3)}" * bool(models)
            + f", with the key in {each.key_variable}" * bool(each.key_variable)
        )
    lines += [f"calls to {h}, listed as `{rule}`" for h, rule in hosts.items() if h != OTHER_HOSTS]
    lines += [
        f"calls to {own}, your own service, which went on" for own in sorted(seen.own_services)
    ]
    lent = {
        each.address.host for each in seen.requests if each.is_in_cassette and not each.is_for_model
    }
    lines += [f"calls to {host}, which your cassettes answer" for host in sorted(lent - {*hosts})]
    if tests is not None:
        lines.append(f"{len(tests):,} of {counted(len(set(seen.tests)), 'test')} call a model")
    if recorders := sorted(set(seen.cassettes.values())):
        lines.append(f"{counted(len(seen.cassettes), 'cassette')} of {' and '.join(recorders)}")
    return [f"saw    {line}" for line in lines]


def _notes(root: Path, seen: WatchedCommand, other_keys: Sequence[str]) -> list[str]:
    notes = _obstacles(root, seen)
    if seen.session and seen.stopped_by:
        notes.append("The tests were stopped before their end, so the suite lacks the later ones.")
    elif seen.unfinished.keys() & seen.calling_tests:
        notes.append(
            "Some tests failed, as they may on constructed replies. What a test calls after the "
            "point where it failed was not seen."
        )
    elif seen.exit_code and not (seen.stopped_by or seen.session):
        notes.append(
            f"The command ended with exit code {seen.exit_code}, as it may on constructed replies. "
            f"What it calls after that point was not seen.{_tail(root, seen, 8)}"
        )
    if tools := sorted(clip(name, 80) for name in seen.uncalled_tools):
        notes.append(
            f"No reply called {first_of(tools, 4)}, since your code would really run the tool. "
            "To let `init` call one with made-up arguments, add --call TOOL."
        )
    if application.has_unseen_calls(seen):
        notes.append(
            f'With `"{OTHER_HOSTS}": record`, the suite records the hosts that were not seen here.'
            + f" If they need {first_of(other_keys, 4)}, set that too." * bool(other_keys)
        )
    return notes


def _obstacles(root: Path, seen: WatchedCommand) -> list[str]:
    found = [f"Also, {seen.problem.cause}. {seen.problem.remedy}"] if seen.problem else []
    if seen.unopened:
        found.append(
            f"Nothing could be read of a connection to {first_of(sorted(seen.unopened), 3)}. Its "
            "client must speak HTTP/1.1, and trust SSL_CERT_FILE or NODE_EXTRA_CA_CERTS."
        )
    if downloads := sorted({e.address.host for e in seen.requests if e.host_rule == "pass"}):
        found.append(
            f"A download from {first_of(downloads, 3)} was not let out. If the code cannot go on "
            "without it, fill its cache first."
        )
    if left_out := sorted(seen.unfinished.keys() - seen.calling_tests - {""}):
        names = first_of([clip(name, 80) for name in left_out], 3)
        usual = Counter(seen.unfinished[name] for name in left_out).most_common(3)
        whys = (_redacted(root, seen, why).partition("\n")[0] for why, _ in usual)
        found.append(
            f"Skipped or failed before any model call, and so left out: {names}."
            + "".join(f"\n  | {clip(why, 200)}" for why in dict.fromkeys(whys))
        )
    if "invary_watching" in seen.log and not seen.session:
        found.append("The command sets PYTHONPATH anew. Give `pytest` itself as the command.")
    return found


def _no_call(root: Path, seen: WatchedCommand, command: str) -> InvaryError:
    end = {
        "time": "was stopped after a while with no call",
        "user": "was interrupted",
        "served": "was stopped",
        None: f"ended with exit code {seen.exit_code}",
    }[seen.stopped_by]
    if seen.served and not seen.stopped_by:
        end = "failed the requests that it was sent"
    unknown = {each.address.host for each in seen.requests if each.host_rule == "record"}
    hosts = sorted(unknown | seen.own_services)
    cause = f"`{command}` made no model call, and {end}. Nothing was written."
    cause += f"\nIt called {first_of(hosts, 5)}, in no format that Invary knows." * bool(hosts)
    remedy = "Check that it runs by itself, with its variables set, and that it reaches the model."
    if seen.stopped_by and not seen.session:
        remedy = (
            "A server calls the model only when it is asked. Send a request to the address that "
            "`init` prints once it listens. If it is slow, raise --timeout. "
        ) + variables.MAY_LACK_KEY
    return InvaryError(
        cause + _tail(root, seen, _LOG_LINES), "\n".join([*_obstacles(root, seen), remedy])
    )


def _redacted(root: Path, seen: WatchedCommand, text: str) -> str:
    passed = {name: name for name in os.environ if name in seen.environment}
    return Secrets(root, passed).redact(text)


def _tail(root: Path, seen: WatchedCommand, most: int) -> str:
    lines = _redacted(root, seen, seen.log).rstrip().splitlines()[-most:]
    shown = "".join(f"\n  | {clip(line, 200)}" for line in lines)
    return f"\nThe end of its log:{shown}" if lines else "\nIt printed nothing."
