"""One run over a file, from where the last one stopped."""

import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from constrain.cli.batch.fields import fields_of
from constrain.cli.batch.formats import Format, JsonLines, Table, outcome_of
from constrain.cli.batch.jobs import Jobs, Survey
from constrain.cli.batch.outputs import Output
from constrain.cli.batch.tally import Tally
from constrain.cli.settings import Settings
from constrain.cli.terminal import complain, progress_bar
from constrain.grammar.constraints import Choice

if TYPE_CHECKING:
    from constrain.cli.writer import Answer


def run_file(
    jobs: Jobs, settings: Settings, path: Path | None, delimiter: str | None, *, overwrite: bool
) -> int:
    """Returns the number of rows that have failed, in this run or an earlier one."""
    with Output(path, overwrite=overwrite) as output:
        output.read_origin()
        survey = jobs.survey(output.origin.get("rows", 0))
        if settings.seed is None:
            earlier = output.origin.get("settings", {}).get("--seed")
            settings = replace(settings, seed=secrets.randbits(32) if earlier is None else earlier)
        form = _format(jobs, survey, settings, delimiter)
        identity = {
            "schema": jobs.default and jobs.default.identity,
            **jobs.options(),
            **settings.options(),
            "set of columns": [form.header.decode(), form.names],
        }
        output.check_origin(survey, identity)

        tally = Tally(jobs.file.name, survey.rows)
        unanswered = jobs.surveyed(survey)
        for outcome in output.finished(form, unanswered):
            tally.count(outcome)
        if tally.rows:
            complain(f"{path} already has {tally.rows:,} rows, which are kept", level="note")
        if output.to_retry:
            complain(f"{len(output.to_retry):,} rows that failed are tried again", level="note")
        tally.start_clock()
        if tally.rows < survey.rows:
            from constrain.cli.writer import Writer  # It loads torch.

            writer = Writer(settings, jobs.default)
            if not survey.has_own_schemas:
                writer.check_token_limit()
            origin = {"input": jobs.file.name, "rows": survey.rows, "digest": survey.digest}
            output.begin(form, origin | {"settings": identity})
            try:
                with (
                    writer.running() as engine,
                    progress_bar("Generating", survey.rows - tally.rows) as advance,
                ):
                    tally.start_clock()
                    if lines := output.to_retry:
                        failed = (job for job in jobs.surveyed(survey) if job.line in lines)
                        with closing(writer.answers(failed, engine)) as answers:
                            output.replace_failed(form, _rows(answers, form, tally, advance))
                    with closing(writer.answers(unanswered, engine)) as answers:
                        for row in _rows(answers, form, tally, advance):
                            output.write(row)
            except KeyboardInterrupt:
                again = "; the same command goes on from here" * output.can_resume
                complain(tally.summary() + again, level="stopped")
                raise
        complain(tally.summary(), level="done")
        return tally.failed


def _rows(
    answers: Iterable["Answer"], form: Format, tally: Tally, advance: Callable[[int], object]
) -> Iterator[bytes]:
    for job, found, note, _ in answers:
        finding = form.fitted(found)
        tally.count(outcome_of(job.line, finding))
        if message := finding.get("error") or note:
            tally.name_row(job.line, message, "error" if "error" in finding else "note")
        tally.log_if_due()
        advance(1)
        yield form.written(job, finding)


def _format(jobs: Jobs, survey: Survey, settings: Settings, delimiter: str | None) -> Format:
    form: Format = JsonLines(survey.columns)
    if delimiter:
        default = jobs.default
        fields = fields_of(default, extra_keys=settings.compiling["extra_keys"])
        choice = default.document if default and settings.scores else Choice([])
        form = Table(
            survey.columns,
            delimiter,
            fields._replace(may_be_more=fields.may_be_more or survey.has_own_schemas),
            has_spans=survey.has_own_schemas or bool(default and default.has_quotes),
            has_confidence=settings.confidence,
            labels=list(dict.fromkeys(choice.strings)),
        )
    for ours, name in form.names.items():
        if name != ours and (delimiter or ours in ("line", "value", "error")):
            complain(f"there is a column {ours!r} already, so ours is {name!r}", level="note")
    return form
