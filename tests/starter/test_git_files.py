from forges.git import Git

from invary_ci.starter.project import lacking_attributes, lacking_ignores


def test_init_adds_to_an_existing_file_once_and_git_reads_it(project):
    own = b"# caf\xe9\r\n* text eol=crlf"
    path, git = project.write(".gitattributes", own), Git(project.root)
    git("init", "--quiet")
    assert "added to .gitattributes" in project.invary("init").out
    assert path.read_bytes().startswith(own + b"\n") and not lacking_attributes(path.read_bytes())
    cassette = git("check-attr", "--all", "cassettes/s/p/c.json")
    assert "linguist-generated: set" in cassette and "text: unset" in cassette
    assert git("check-ignore", ".invary/journal/a.json", "cassettes/a.json").split() == [
        ".invary/journal/a.json"
    ]
    baseline = git("check-attr", "--all", "baselines/s.json")
    assert "eol: lf" in baseline and "generated" not in baseline


def test_the_local_folder_is_ignored_once():
    assert "/.invary/\n" in (added := lacking_ignores(b".invary-old/\n# .invary"))
    assert not any(map(lacking_ignores, (added.encode(), b".invary\r\n", b"**/.invary/*")))


def test_a_teams_own_line_for_a_folder_stands():
    added = lacking_attributes(b"cassettes/** filter=lfs\n# baselines/\n")
    assert "/baselines/" in added and "/cassettes/" not in added
