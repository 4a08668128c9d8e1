import pytest
from forges.git import Git

from invary_ci.common.errors import InvaryError
from invary_ci.forges.forge import NewCommit
from invary_ci.forges.gitea import push_with_git


def test_a_commit_is_taken_only_while_the_branch_is_where_it_was(tmp_path):
    git, name = Git(tmp_path), 'a b/"天气".json'
    git("init", "--quiet", "--bare")

    def push(files, parent, tip):
        commit = NewCommit(files, "Add", parent)
        return push_with_git(f"file://{tmp_path}", "token", "topic", commit, tip)

    first = push({name: "晴\r\n"}, None, None)
    second = push({"other": ""}, first, first)
    assert git.raw("show", f"topic:{name}") == "晴\r\n".encode() and git.resolve("topic^") == first
    git("update-ref", "refs/heads/topic", first)
    for parent in (second, None):  # a fast-forward, and a branch that was not there before
        with pytest.raises(InvaryError, match="`git push` failed"):
            push({"late": ""}, parent, parent)
    assert git.resolve("topic") == first
