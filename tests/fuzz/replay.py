"""`python -m tests.fuzz.replay TARGET FILE` runs one input of the fuzzer and says what it drew."""

import sys
from pathlib import Path

from tests.fuzz.drawing import Draw
from tests.fuzz.targets import TARGETS

if __name__ == "__main__":
    TARGETS[sys.argv[1]](Draw(Path(sys.argv[2]).read_bytes(), note=lambda *all: print(ascii(all))))
