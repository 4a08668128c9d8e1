"""A table whose entries are imported when they are first used, so that start-up stays quick."""

from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from typing import Any, TypeVar

Entry = TypeVar("Entry")


class LazyTable(Mapping[str, Entry]):
    """`modules` names each entry's module in `package`, and `entry_of` takes the entry from it."""

    def __init__(
        self,
        package: str,
        modules: Mapping[str, str],
        entry_of: Callable[[Any], Entry] = lambda module: module,
    ) -> None:
        self._package, self._modules, self._entry_of = package, modules, entry_of
        self._loaded: dict[str, Entry] = {}

    def __getitem__(self, name: str) -> Entry:
        if name not in self._loaded:
            module = import_module(f"{self._package}.{self._modules[name]}")
            self._loaded[name] = self._entry_of(module)
        return self._loaded[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._modules)

    def __len__(self) -> int:
        return len(self._modules)
