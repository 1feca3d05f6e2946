"""`python -m tests.fuzz.with_core LIBRARY MODULE ...` runs a module on another built core."""

import importlib.util
import runpy
import sys

CORE = "constrain.core._native"


class Finder:
    def __init__(self, library):
        self.library = library

    def find_spec(self, name, *_):
        return importlib.util.spec_from_file_location(name, self.library) if name == CORE else None


if __name__ == "__main__":
    assert CORE not in sys.modules
    sys.meta_path.insert(0, Finder(sys.argv[1]))
    del sys.argv[:2]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
