"""Answers and cancels the recorded runs that wait for a person."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from ctxflow import events
from ctxflow.concurrency import clock
from ctxflow.data.values import thaw
from ctxflow.errors import InputError, NotFoundError, NotReadyError
from ctxflow.errors.diagnostics import suggest
from ctxflow.events.result import question_report, unanswered
from ctxflow.journal.codec import Encoder
from ctxflow.journal.entries import AnswerGiven, AttemptEnded
from ctxflow.journal.reader import Recording
from ctxflow.journal.redaction import Redactor
from ctxflow.language.reply_schemas import validator_of
from ctxflow.replies.answers import read_answer
from ctxflow.store import runs
from ctxflow.store.connection import Database
from ctxflow.store.leases import new_holder


def checked_answers(
    recording: Recording, given: Mapping[str, Any], by: str | None
) -> list[AnswerGiven]:
    """Match each answer to an open question, by its id or its step, and check its value."""
    if not isinstance(given, Mapping):
        raise InputError('`answers` must be a mapping, such as {"check": "yes"}')
    if not given and recording.status != "waiting":
        raise _not_waiting(recording)
    found = []
    for name, value in given.items():
        question = _open_question(recording, str(name))
        if question.expires and question.expires <= clock.now():
            raise NotReadyError(
                "the time to answer this question has passed; resume the run without an answer"
            )
        schema = None if question.schema is None else validator_of(question.schema)
        try:
            value = read_answer(value, schema, question.default)
        except ValueError as error:
            raise InputError(f"the answer {error}") from None
        found.append(AnswerGiven(recording.last.ended.at_ms, question.id, value, by))
    return found


def _open_question(recording: Recording, name: str) -> events.QuestionAsked:
    is_waiting = recording.status == "waiting"
    waiting = unanswered(recording.last.events_of(events.Event)) if is_waiting else []
    for question in waiting:
        is_its_step = name == question.node.removeprefix("steps.")
        if is_its_step and question.needs:
            raise InputError(
                "name an approval by its id, so that what runs is what you have seen; "
                f"`ctxflow runs show {recording.row.id[:12]}` shows both"
            )
        if is_its_step or name == question.id:
            return question
    if any(name in (each["id"], each["step"]) for each in answers_of(recording)):
        raise NotReadyError("this question has been answered, and a second answer changes nothing")
    if not is_waiting:
        raise _not_waiting(recording)
    fix = suggest(name, (each.node.removeprefix("steps.") for each in waiting), "give its id")
    raise NotFoundError(f"the question `{name}` is not open; {fix}")


def _not_waiting(recording: Recording) -> NotReadyError:
    return NotReadyError(f"the run is not waiting for an answer; it is {recording.status}")


def answers_of(recording: Recording) -> list[dict[str, Any]]:
    """List the questions that were answered in any attempt, each with its `answer`."""
    asked: dict[str, events.QuestionAsked] = {}
    found: dict[str, dict[str, Any]] = {}
    for event in (
        each for attempt in recording.attempts for each in attempt.events_of(events.Event)
    ):
        if isinstance(event, events.QuestionAsked):
            asked[event.id] = event
        elif isinstance(event, AnswerGiven | events.QuestionAnswered):
            timed_out = isinstance(event, events.QuestionAnswered) and event.timed_out
            answer = {"answer": thaw(event.value), "by": event.by, "timed_out": timed_out}
            found[event.id] = question_report(asked[event.id]) | answer
    return list(found.values())


def claim(
    store: Database,
    before: runs.Row,
    after: runs.Row,
    entries: Sequence[events.Event],
    redactor: Redactor,
) -> bool:
    """Change a run's row and add to its last attempt, unless another process has changed it.

    Both happen in one transaction, so of two answers exactly one is taken, and is not lost.
    """
    encoder = Encoder(redactor)
    encoded = encoder.to_json(entries)
    with store.writing(before.id) as db:
        is_claimed = runs.update(db, after, before.holder)
        if is_claimed and entries:
            runs.add_blobs(db, encoder.blobs)
            runs.append(db, before, encoded, encoder.blobs)
    return is_claimed


def cancel(store: Database, row: runs.Row, keep_seconds: float) -> None:
    """End a waiting run as `interrupted`. Its record is then kept like any other."""
    expires = min(row.expires, time.time() + keep_seconds)
    after = row._replace(status="interrupted", holder=new_holder(), expires=expires)
    ended = AttemptEnded(row.duration_ms, "interrupted", None, "interrupted")
    if not (row.status == "waiting" and claim(store, row, after, [ended], Redactor(()))):
        raise NotReadyError(f"run {row.id} is not waiting for an answer")
