"""Values that are made when they are first used."""

import functools
import re
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        """As Python 3.12 has it. In 3.11 its lock takes a twentieth of a large replay."""

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            if instance is None:
                return self
            value = instance.__dict__[self.attrname] = self.func(instance)
            return value


if TYPE_CHECKING:
    lazy_pattern = re.compile
else:

    class lazy_pattern:
        """For one that takes milliseconds to compile, as any with a range of Chinese does."""

        def __init__(self, *arguments: Any) -> None:
            self._arguments = arguments

        def __getattr__(self, name: str) -> Any:
            return vars(self).setdefault(name, getattr(re.compile(*self._arguments), name))
