"""A `Checker` that takes one archive through functionalization and around it."""

from collections.abc import Sequence

from harness import Call, Checker, Compiled, Program


class BothRoutes(Checker):
    def compare(
        self, compiled: Compiled, program: Program, calls: Sequence[Call], exact: bool = False
    ) -> None:
        ordered = self.compile(compiled.archive, *compiled.flags, "--no-functionalize")
        for library in (compiled, ordered):
            print("flags:", *library.flags)
            super().compare(library, program, calls, exact)
