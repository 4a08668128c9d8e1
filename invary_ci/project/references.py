"""The files that a suite refers to."""

from pathlib import Path

from invary_ci.common.documents import load_document
from invary_ci.common.errors import nearest
from invary_ci.common.files import is_inside, read_text, relative_name
from invary_ci.common.node import Node
from invary_ci.project.config import Project
from invary_ci.project.shapes import TEXT, about, either, fields, record

FILE = record({"file": about("A path in the project, relative to the suite.", TEXT)}, ["file"])
TEXT_OR_FILE = either(TEXT, FILE)


class References:
    def __init__(self, project: Project, path: Path) -> None:
        """`path` is the suite's own."""
        self.project, self.path = project, path
        self.sources: dict[str, None] = {}  # by their names
        self._texts: dict[str, str] = {}
        self._documents: dict[str, Node] = {}

    def text(self, node: Node) -> str:
        """Text given in place, or as `{file: …}` without the line end that editors add."""
        if not node.is_mapping:
            return node.text()
        if "file" not in node.entries() and not any(nearest(k, ["file"]) for k in node.entries()):
            raise node.mismatch("text or {file: PATH}", "Put text that holds `: ` in quotes.")
        path, name = self.locate(node)
        if name not in self._texts:  # many cases may share one long prompt
            self._texts[name] = read_text(path, name).removesuffix("\n")
        return self._texts[name]

    def document_at(self, node: Node) -> Node:
        path, name = self.locate(node)
        if name not in self._documents:
            self._documents[name] = load_document(path, name)
        return self._documents[name]

    def resolved(self, node: Node) -> Node:
        """A value given in place, or as `{file: …}`."""
        return self.document_at(node) if node.is_mapping and "file" in node.entries() else node

    def locate(self, node: Node) -> tuple[Path, str]:
        """The file that the node names, as PATH or `{file: PATH}`, and its name in messages."""
        node = fields(node, FILE)["file"] if node.is_mapping else node
        root, written = self.project.root, node.text().replace("\\", "/")
        path = self.path.parent / written
        # .git holds the checkout's token, and whatever a suite reads is sent to a provider.
        if "\0" in written or not is_inside(path, root) or is_inside(path, root / ".git"):
            raise node.error(f"`{written}` is outside the project", "Move the file into it.")
        try:
            if path.is_file():
                self.sources[name := relative_name(path, root)] = None
                return path, name
            beside = [other.name for other in path.parent.iterdir()]
        except OSError:
            beside = []
        remedy = "Paths are relative to the suite's own folder."
        if (close := nearest(path.name, beside)) and close != path.name:
            remedy = f"Did you mean `{Path(written).with_name(close).as_posix()}`?"
        raise node.error(f"there is no file `{written}`", remedy)
