"""`constrain generate` on a long file: its memory, its rate, and what killing it does.

The model is tiny and random, so all that is measured is the command's own.
"""

import argparse
import copy
import csv
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.models import tiny_model
from tests.support.vocabularies import tokenizer

_SCHEMA = {
    "type": "object",
    "properties": {"label": {"enum": ["a", "b"]}, "note": {"type": "string", "maxLength": 4}},
    "required": ["label", "note"],
}
_WORDS = ["name", "value", "kettle,", '"good"', "café", "two\nlines", "=1"]


def _write_rows(path: Path, count: int) -> Path:
    generator = random.Random(0)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "text"])
        for number in range(count):
            writer.writerow([number, f"{number} {' '.join(generator.choices(_WORDS, k=12))}"])
    return path


def _start(source: Path, output: Path, *options: str) -> "subprocess.Popen[bytes]":
    command = [sys.executable, "-m", "constrain.cli", "generate", "-m", source.parent / "model"]
    command += ["-t", "Review: {text}", "-i", source, "-o", output, *options]
    return subprocess.Popen(list(map(str, command)), stderr=subprocess.DEVNULL)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _memory(folder: Path, count: int, seconds: float, constraint: list[str]) -> float:
    """The peak in MB, which needs Linux. The run is killed that long after its first row."""
    output = folder / f"memory-{count}.jsonl"
    source = _write_rows(folder / f"in-{count}.csv", count)
    began = time.monotonic()
    process, first, peak = _start(source, output, *constraint, "--batch-size", "32"), None, 0.0
    while process.poll() is None:
        # The figure of `wait4` would begin at the size of this process.
        if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
            peak = int(found[1]) / 1024
        first = first or (time.monotonic() if _size(output) else None)
        if first and time.monotonic() > first + seconds:
            process.kill()
        time.sleep(0.05)
    assert first, "the run wrote nothing"
    with output.open("rb") as file:
        rows = sum(1 for _ in file)
    print(f"{count:,} rows: {peak:.0f} MB; the first after {first - began:.0f} s, {rows:,} in all")
    return peak


def _kills(folder: Path, name: str, kills: int, *options: str) -> None:
    source = _write_rows(folder / "in.csv", 100 * kills)
    whole, broken = folder / f"whole-{name}", folder / f"broken-{name}"
    options = ("-s", json.dumps(_SCHEMA), *options)
    assert _start(source, whole, *options).wait() == 0
    generator, cut = random.Random(0), 0
    for size in sorted(generator.sample(range(1, _size(whole) * 9 // 10), kills)):
        process, earlier = _start(source, broken, *options), _size(broken)
        while _size(broken) < max(size, earlier + 1) and process.poll() is None:
            time.sleep(0.002)
        process.kill()
        process.wait()
        # A kill seldom falls within a write, so every second one is made to look so.
        os.truncate(broken, _size(broken) - generator.randrange(1, 50) * (cut := 1 - cut))
    assert _start(source, broken, *options).wait() == 0
    verdict = "equal to" if broken.read_bytes() == whole.read_bytes() else "NOT equal to"
    print(f"{name}: after {kills} kills, {verdict} an unbroken run, byte for byte")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--seconds", type=float, default=120, help="For the long file; 0 skips it.")
    parser.add_argument("--kills", type=int, default=6, help="For each format; 0 skips them.")
    parser.add_argument("--schema", help="For the long file, in place of two labels.")
    arguments = parser.parse_args()
    constraint = ["-s", arguments.schema] if arguments.schema else ["--choice", "a,b"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        copy.deepcopy(tokenizer("metaspace-bpe")).save_pretrained(folder / "model")
        tiny_model("metaspace-bpe").save_pretrained(folder / "model")
        if arguments.seconds:
            short, long = (
                _memory(folder, one, arguments.seconds, constraint)
                for one in (1000, arguments.rows)
            )
            print(f"The long file takes {long - short:.0f} MB more")
        if arguments.kills:
            _kills(folder, "greedy.jsonl", arguments.kills)
            _kills(folder, "sampled.csv", arguments.kills, "--temperature", "1", "--seed", "1")


if __name__ == "__main__":
    main()
