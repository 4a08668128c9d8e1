"""The `invary` command, and the one place where an error becomes an exit code."""

import gc
import os
import signal
import sys
from importlib import import_module
from typing import NoReturn

import click

from invary_ci import __version__
from invary_ci.cli.output import prepare_streams, say
from invary_ci.cli.reports import clear_after_misuse, start_clock
from invary_ci.common.errors import COULD_NOT_JUDGE, InvaryError
from invary_ci.common.files import remedy_for

_NAMES = (
    *("demo", "init", "run", "exec", "show", "diff", "accept", "refresh", "history", "compare"),
    *("merge", "check", "import", "fuzz", "keep", "validate", "schema", "action"),
)
_MODULES = {name: name for name in _NAMES} | {"import": "importing"}
_INTERRUPTED = 130


class _Commands(click.Group):
    """Loads only the command that is run, and so only the libraries which that one needs."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)  # in the order of use, not of the alphabet

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # For an unknown name, click suggests the nearest of those that are loaded.
        for name in [cmd_name] if cmd_name in _MODULES else _MODULES:
            self.add_command(import_module(f"invary_ci.cli.{_MODULES[name]}").command, name)
        return super().get_command(ctx, cmd_name)


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="invary %(version)s")
def invary() -> None:
    """Tells you when a model or an agent has broken a promise that your code relies on.

    Exit codes: 0 passed, 1 something broke or changed, 2 Invary could not judge.

    \b
    Example:
      invary demo
    """
    gc.freeze()  # the command's modules are loaded, and no collection need go through them
    start_clock()


def main() -> NoReturn:
    if (
        sys.getfilesystemencoding() != "utf-8"
    ):  # git gave cassettes UTF-8 names, whatever the locale
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    prepare_streams()
    # CI systems stop a job with SIGTERM; as with Ctrl-C, what was recorded is kept.
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job's is ignored
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    # httpx loads a command line of its own, and pygments with it, unless that import fails.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    exit_code = _run()
    gc.freeze()  # or the interpreter would collect it all once more on its way out
    sys.exit(exit_code)


def _run() -> int:
    try:
        return int(invary.main(prog_name="invary", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        clear_after_misuse(error, sys.argv[1:])
    except (click.Abort, KeyboardInterrupt):
        say("Interrupted. If it was recording, the same command goes on from here.", error=True)
        return _INTERRUPTED
    except InvaryError as error:
        say(f"error: {error}", error=True)
    except OSError as error:
        say(f"error: {error}\n{remedy_for(error)}", error=True)
    except Exception as error:
        if os.environ.get("INVARY_DEBUG"):
            raise
        remedy = "This is a bug in Invary. Please report it, with the output of INVARY_DEBUG=1."
        say(f"error: {type(error).__name__}: {error}\n{remedy}", error=True)
    return COULD_NOT_JUDGE
