"""A project that refreshes with a history, night after night."""

from collections import Counter
from contextlib import chdir
from datetime import date, timedelta

from click.testing import CliRunner

from invary_ci import InvaryError
from invary_ci.cli.main import invary
from invary_ci.nights.folder import HistoryFolder
from support.endpoint import calls, error
from support.project import Project, Ran

TOKYO = ("weather", "tokyo", "plain", "p")


def night(number):
    return (date(2026, 1, 1) + timedelta(number - 1)).isoformat()


def history_flags(number, folder="history"):
    return [f"--history={folder}", f"--night={night(number)}"]


class Nightly(Project):
    """Runs the commands in this process. A city's replies go round its pattern; x is a failure."""

    def __init__(self, root, server):
        super().__init__(root)
        self.server, server.respond = server, self.respond
        self.patterns, self.asked, self.nights = {}, Counter(), 0

    def respond(self, seen):
        city = seen.text.split()[0]
        pattern = self.patterns.get(city, ".")
        kind = pattern[self.asked[city] % len(pattern)]
        self.asked[city] += 1
        return error(503) if kind == "!" else calls("{" if kind == "x" else {"location": city})

    def invary(self, *arguments):
        self.asked.clear()
        with chdir(self.root), CliRunner().isolation(env={"COLUMNS": "400"}) as (*_, output):
            try:
                code = invary.main(list(map(str, arguments)), standalone_mode=False)
            except InvaryError as refused:
                return Ran(2, "", str(refused))
            return Ran(code, output.getvalue().decode(), "")

    def refresh(self, *flags, again=False, history="history"):
        self.nights += not again
        return self.reported("refresh", *history_flags(self.nights, history), *flags)

    def rows(self, key=TOKYO):
        return HistoryFolder(self.root / "history").history.rows.get(key, [])

    def cities(self, *names, **keys):
        self.contract({name: {"input": f"{name} weather?"} for name in names}, **keys)


def quiet(team, nights):
    assert [team.refresh().code for _ in range(nights)] == [0] * nights
