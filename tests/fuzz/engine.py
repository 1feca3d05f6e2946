"""Hands one target to atheris. The other arguments are libFuzzer's."""

import sys
import warnings

import atheris

with atheris.instrument_imports(include=["constrain"]):
    import constrain  # noqa: F401

from tests.fuzz.drawing import Draw
from tests.fuzz.targets import TARGETS

if __name__ == "__main__":
    target = TARGETS[sys.argv.pop(1)]
    warnings.simplefilter("ignore", UserWarning)
    atheris.Setup(sys.argv, lambda data: target(Draw(data)))
    atheris.Fuzz()
