"""An argument parser that refuses a repeated option that selects a model. For others, the last one counts."""

import argparse
from typing import Any

# A user who repeats one of these expects both values to apply.
_NEVER_OVERRIDDEN = ("model", "head", "types")


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # An abbreviation that works today would break when a similar option is added.
        super().__init__(allow_abbrev=False, **settings)
        for name in (None, "store"):
            self.register("action", name, _StoreOnce)


class _StoreOnce(argparse.Action):
    def __call__(
        self, parser: argparse.ArgumentParser, options: argparse.Namespace, value: Any, _flag: str | None = None
    ) -> None:
        given = vars(options).setdefault("_given", set())
        if self.dest in _NEVER_OVERRIDDEN and self.dest in given and getattr(options, self.dest) != value:
            raise argparse.ArgumentError(self, "is given twice, with different values. Give it once.")
        given.add(self.dest)
        setattr(options, self.dest, value)
