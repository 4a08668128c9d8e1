"""A model's text stays text, secrets stay in, and a flood of failures stays within the limits."""

import json
import re

from forges.hub import TOKEN
from forges.runner import BAD, CASES
from junitparser import JUnitXml
from markdown_it import MarkdownIt
from support.endpoint import Raw, calls, completion, says

KEY = "constructed-0123456789abcdef"  # of no known shape, so that a recording keeps it
HOSTILE = (
    "\n   ::error::forged",
    "\r::stop-commands::x ##[add-mask]a",
    "%0A::warning::forged",
    "`` @octocat #1 ` | a | b |",
    "`![x](https://img.example/x.png)",
    "\n\n</details><img src=x>",
    "\x1b[2J\x00\x08\uffff]]></failure>",
)


def test_hostile_answers_and_model_names_stay_text(team):
    team.model.arguments = {"tokyo": BAD}
    team.push()
    team.pull_request({"mode": "live"})
    marker = team.comment.rpartition("\n")[2]
    texts = dict(enumerate((*HOSTILE, marker)))

    def respond(seen):
        text = texts[int(seen.text)]
        return Raw(completion(calls(BAD, text) if "tools" in seen.body else says(text), text))

    team.provider.respond = respond
    team.project.contract({f"c{n}": {"input": str(n)} for n in texts}, samples=1)
    cases = {f"c{n}": {"input": str(n), "expect": "OK"} for n in texts}
    team.project.write("suites/canary.yaml", {"kind": "canary", "vary": [], "cases": cases})
    team.push()
    job = team.pull_request({"mode": "live"})

    assert job.code == 1 and "octocat" in team.comment and "octocat" in job.said("error")
    assert all(command.properties.get("title") for command in job.commands())
    assert not re.search("[\x00\x08\x1b]", job.log + job.summary + team.comment)
    assert team.comment.count(marker) == 1 and marker not in job.summary
    assert JUnitXml.fromstring(job.report("junit").encode()).failures == 2 * len(texts)
    for markdown in (team.comment.removesuffix(marker), job.summary):
        html = MarkdownIt("commonmark").enable("table").render(markdown)
        live = re.sub("<code>.*?</code>", "", html)
        assert not re.search("<img|@octocat|img.example|forged", live)
        assert live.count("<details>") == live.count("</details>")
        lines = [line for line in markdown.split("\n") if line.startswith("|")]
        assert html.count("<tr>") + html.count("<table>") == len(lines)


def test_no_key_reaches_the_log_the_comment_or_a_report(team):
    """Not even from a cassette that holds it, or a provider that asks for the job's token."""
    team.model.arguments = {"tokyo": f"{KEY} {TOKEN}"}
    team.project.invary("run", "--mode", "record")
    team.project.providers({"api_key_env": "LOCAL"}, local=team.provider)
    team.push()
    job = team.pull_request({"html": "report.html"}, env={"LOCAL": KEY})
    reports = "".join(map(job.report, ("json", "junit", "html")))
    everything = job.log + job.summary + team.comment + reports
    assert "[redacted]" in team.comment
    assert KEY[:16] not in everything and TOKEN[:16] not in everything

    team.project.providers({"api_key_env": "INPUT_GITHUB_TOKEN"}, local=team.provider)
    team.push()
    team.provider.seen.clear()
    job = team.pull_request({"mode": "live"}, env={"INPUT_GITHUB_TOKEN": TOKEN})
    assert (job.code, team.provider.seen) == (2, [])


def test_a_reports_folder_that_links_out_of_the_workspace_is_refused(team, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (team.project.root / "invary-reports").symlink_to(tmp_path / "elsewhere")
    team.push()
    job = team.pull_request()
    assert (job.code, list((tmp_path / "elsewhere").iterdir())) == (2, [])
    assert "leads out of the workspace" in job.said("error")


def test_ten_thousand_failures_stay_within_githubs_limits(regressed):
    team = regressed
    report = json.loads(team.pull_request({"shard": "1/1", "comment": "false"}).report())
    (failure,) = [result for result in report["results"] if result["status"] == "fail"]
    failure["screening"] = None
    finding = {"check": "valid_json", "evidence": "坏" * 900}
    report["results"] = [
        {**failure, "case": f"c{n}", "line": n + 1, "change": "new", "findings": [finding]}
        for n in range(10_000)
    ]
    report["results"][-1]["change"] = "regressed"
    report["shard"]["positions"] = list(range(10_000))
    job = team.pull_request({"merge": "all.json", "junit": ""}, files={"all.json": report})

    assert "1 regression, 9,999 new failures" in team.comment and len(team.comment) <= 65_536
    assert 0 < len(job.summary.encode()) <= 1_048_576
    errors = job.commands("error")
    assert len(errors) == 10 and "c9999" in errors[0].properties["title"]
    assert max(len(error.message) for error in errors) <= 4096
    assert job.said("notice").startswith("9,990 more")


def test_a_cases_variants_share_one_annotation(team):
    team.project.contract(CASES, stream="both")
    team.record(tokyo=BAD)
    team.push()
    (error,) = team.pull_request().commands("error")
    assert error.properties["title"] == "Regression: weather / tokyo / plain @ local and 1 more"
    assert "weather / tokyo / stream @ local" in error.message
