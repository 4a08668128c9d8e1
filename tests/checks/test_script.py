import pytest

from invary_ci.checks.assertions.rules import letters_of, script
from invary_ci.checks.assertions.sample import Sample


@pytest.mark.parametrize(
    ("text", "passes"),
    [
        ("请用 PostgreSQL。", True),
        ("我推荐 Visual Studio Code。", True),
        ("Kubernetes 是开源的。", True),
        ("Hello, 张三!", False),
        ("张三, I cannot help with Visual Studio Code.", False),
        ("Visual Studio Code", False),
    ],
)
def test_a_name_in_other_letters_does_not_decide_the_script(text, passes):
    assert (script(["han"], letters_of(["han"]), Sample(text=text)) is None) == passes
