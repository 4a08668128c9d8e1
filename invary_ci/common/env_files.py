"""The variables in a project's `.env` files. Invary keeps their secrets, and sends none."""

import io
import re
from collections.abc import Iterator
from functools import cache
from itertools import islice
from pathlib import Path

from invary_ci.common.files import folders_of, skimmed_text
from invary_ci.common.git import repository_of

_NAME = re.compile(r"\.env(?:\..+|rc)?|.+\.env")
_TEMPLATE = re.compile(r"example|sample|template|\.dist")
_DEEPEST, _MOST_FOLDERS = 3, 2000


@cache
def variables_in_env_files(root: Path) -> list[tuple[str, str]]:
    """A name may have several values. Each is listed with and without `${OTHER}` filled in."""
    return [variable for path in _env_files(root.absolute()) for variable in variables_in(path)]


def is_template(path: Path) -> bool:
    return bool(_TEMPLATE.search(path.name))


def _env_files(root: Path) -> Iterator[Path]:
    """Also those above it in the same repository."""
    folders, top = list(islice(folders_of(root, _DEEPEST), _MOST_FOLDERS)), repository_of(root)
    for above in (each for each in root.parents if each.is_relative_to(top)):
        folders += folders_of(above, deepest=0)
    for folder, files in folders:
        names = (name for name in files if _NAME.fullmatch(name) and not _TEMPLATE.search(name))
        yield from (Path(folder, name) for name in names)


def variables_in(path: Path) -> list[tuple[str, str]]:
    from dotenv.main import resolve_variables
    from dotenv.parser import parse_stream  # `dotenv_values` would log each line that it skips

    text = io.StringIO(skimmed_text(path))
    written = [(line.key, line.value) for line in parse_stream(text) if line.key and line.value]
    filled = resolve_variables(written, override=True).items()
    return [(name, value) for name, value in (*filled, *written) if value]
