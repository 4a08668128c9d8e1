from forges.git import Git

from invary_ci.starter.attributes import lacking_attributes


def test_init_adds_to_an_existing_file_once_and_git_reads_it(project):
    own = b"# caf\xe9\r\n* text eol=crlf"
    path, git = project.write(".gitattributes", own), Git(project.root)
    git("init", "--quiet")
    assert "added to .gitattributes" in project.invary("init").out
    assert path.read_bytes().startswith(own + b"\n") and not lacking_attributes(path.read_bytes())
    cassette = git("check-attr", "--all", "cassettes/s/p/c.json")
    assert "linguist-generated: set" in cassette and "text: unset" in cassette
    baseline = git("check-attr", "--all", "baselines/s.json")
    assert "eol: lf" in baseline and "generated" not in baseline


def test_a_teams_own_line_for_a_folder_stands():
    added = lacking_attributes(b"cassettes/** filter=lfs\n# baselines/\n")
    assert "/baselines/" in added and "/cassettes/" not in added
