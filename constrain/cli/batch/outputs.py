"""An output file that a later run can go on with.

Rows are appended in the input's order, so the file itself says how far a run has come. A small file
beside it says what the rows are the answers to. That is written only when a run begins.
Rows that are tried again go into a copy of the output, which takes its place once it is whole.
"""

import json
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Literal, NoReturn

from constrain.cli.batch.formats import Format, Outcome
from constrain.cli.batch.jobs import Job, Survey
from constrain.cli.terminal import CommandError

_REMEDY = "give another --output, or --overwrite to begin again"


def origin_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.run")


def check_place(path: Path) -> None:
    """So that a slip in the name costs neither the wait for the model nor its answer."""
    if path.is_dir():
        raise CommandError(f"{path} is a folder; give --output the name of a file")
    if not path.parent.is_dir():
        raise CommandError(f"{path}: there is no folder {path.parent}")
    if not (path.exists() or os.access(path.parent, os.W_OK)):
        raise CommandError(f"{path}: the folder {path.parent} cannot be written to")


@contextmanager
def writing_to(path: Path | None) -> Iterator[None]:
    """The error of a full disk names no file."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or path or "standard output"
        raise


def _is_a_stream(path: Path) -> bool:
    """A name such as /dev/stdout is one even where the shell has pointed it at a file."""
    is_descriptor = path.parent in map(Path, ("/dev", "/dev/fd", "/proc/self/fd"))
    return is_descriptor or (path.exists() and not path.is_file())


class Output(ExitStack):
    """No path means standard output. That, a pipe or a device is only written to."""

    def __init__(self, path: Path | None, *, overwrite: bool) -> None:
        super().__init__()
        self.origin: dict[str, Any] = {}
        """That of the rows that are there, if any are to be kept."""
        self.can_resume = path is not None and not _is_a_stream(path)
        self.to_retry: set[int] = set()
        """The lines of the rows that have failed with no fault in the input."""
        self._path = path
        self._overwrite = overwrite
        self._file: BinaryIO | None = None
        self._kept_bytes = 0
        self._header = b""

    def read_origin(self) -> None:
        path = self._path
        if path is None or not self.can_resume:
            return
        if not path.exists() or not self._open().read(1) or self._overwrite:
            return
        try:
            self.origin = json.loads(origin_path(path).read_bytes())
            _ = int(self.origin["rows"]), dict(self.origin["settings"]), self.origin["input"]
        except (FileNotFoundError, ValueError, TypeError, KeyError):
            self._refuse(f"already exists, and no {origin_path(path).name} says what it answers")

    def check_origin(self, survey: Survey, settings: dict[str, Any]) -> None:
        """The input may have grown at its end."""
        if not self.origin:
            return
        if survey.earlier_digest != self.origin.get("digest"):
            self._refuse(f"belongs to another input: {self.origin['input']}, as it was then")
        for option, value in settings.items():
            if (earlier := self.origin["settings"].get(option)) != value:
                shown = f" ({earlier!r:.80})" if earlier is not None and option[0] == "-" else ""
                self._refuse(f"was written with another {option}{shown}")

    def finished(self, form: Format, jobs: Iterator[Job]) -> Iterator[Outcome]:
        """The rows that will stay. Each row takes one of `jobs`, and has to be the answer to it."""
        if not self.origin:
            return
        assert self._file
        self._file.seek(0)
        rows = form.whole_rows(self._file)
        if form.header:
            if (header := next(rows, b"")) not in (b"", form.header):
                self._refuse("has other columns than this run would write")
            self._kept_bytes = len(header)
        for number, row in enumerate(rows, start=1):
            try:
                outcome = form.outcome(row)
            except (ValueError, TypeError, LookupError):
                outcome = None
            job = next(jobs, None)
            if outcome is None or job is None or outcome.line != job.line:
                self._refuse(f"has been changed at its row {number:,}")
            self._kept_bytes += len(row)
            if outcome.has_failed and not job.error:
                self.to_retry.add(job.line)
            else:
                yield outcome
        self._check_cut_row(form)

    def _check_cut_row(self, form: Format) -> None:
        """What follows the whole rows will be dropped, so it has to be the start of one."""
        assert self._file
        self._file.seek(self._kept_bytes)
        rest = self._file.read().rstrip(b"\0")  # A power cut may leave zeros.
        is_header = bool(form.header) and not self._kept_bytes
        if not (form.header.startswith(rest) if is_header else form.may_begin_a_row(rest)):
            self._refuse("ends in text that this command did not write")

    def begin(self, form: Format, origin: dict[str, Any]) -> None:
        """Until now nothing has been changed, so a run that fails to start destroys nothing."""
        self._header = b"" if self._kept_bytes else form.header
        if self._path is None:
            self._file = sys.stdout.buffer
        elif not self.can_resume:
            self._file = self._opened("ab")
        else:
            if self._file is None and self._open().read(1):
                self._refuse("has been begun by another run")
            assert self._file
            # In this order, rows never stand beside the origin of others.
            self._file.truncate(self._kept_bytes)
            target = origin_path(self._path)
            draft = target.with_name(f"{target.name}.new")
            with writing_to(draft), draft.open("w", encoding="utf-8") as file:
                print(json.dumps(origin, indent=2), file=file, flush=True)
                os.fsync(file.fileno())
            draft.replace(target)

    def replace_failed(self, form: Format, new_rows: Iterable[bytes]) -> None:
        """`new_rows` has one for each of `to_retry`, in order."""
        assert self._file and self._path
        target = self._path.resolve()
        draft, replacements = target.with_name(f"{target.name}.new"), iter(new_rows)
        self._file.seek(0)
        rows = form.whole_rows(self._file)
        try:
            with writing_to(draft), draft.open("wb") as file:
                shutil.copymode(target, draft)
                file.write(next(rows) if form.header else b"")
                for row in rows:
                    is_replaced = form.outcome(row).line in self.to_retry
                    file.write(next(replacements) if is_replaced else row)
                file.flush()
                os.fsync(file.fileno())
            self._file.close()  # Windows replaces no file that is open.
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
        self._open()

    def write(self, row: bytes) -> None:
        assert self._file
        with writing_to(self._path):
            self._file.write(self._header + row)
            self._file.flush()
        self._header = b""

    def _opened(self, mode: Literal["ab", "a+b"]) -> BinaryIO:
        assert self._path
        file = self._path.open(mode)
        # Closing tries again to write what a full disk has refused.
        self.callback(writing_to(self._path)(file.close))
        return file

    def _open(self) -> BinaryIO:
        self._file = file = self._opened("a+b")
        if sys.platform != "win32":
            import fcntl

            try:  # The lock ends with the process, however that ends.
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise CommandError(f"{self._path} is being written by another run") from None
            except OSError:  # Some network file systems have no locks.
                pass
        file.seek(0)
        return file

    def _refuse(self, reason: str) -> NoReturn:
        raise CommandError(f"{self._path} {reason}; {_REMEDY}")
