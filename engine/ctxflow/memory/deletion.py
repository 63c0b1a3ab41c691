"""Deletes and expires stored context, including its copies in the cache and on disk."""

from collections.abc import Iterable
from contextlib import suppress

from ctxflow.errors import StoreError
from ctxflow.store import inputs, removal, runs
from ctxflow.store.connection import Database
from ctxflow.store.database import run_records
from ctxflow.store.types import key_of


def delete(store: Database, user: str, session: str | None) -> int:
    """Delete a user's data, or one session's, and return the number of turns deleted."""
    with store.writing() as db:
        count = removal.delete(db, user, session)
    try:
        _delete_runs([(user, session)], thoroughly=True)
    finally:
        _remove_traces(store, [user], session, thoroughly=True)
    return count


def _delete_runs(sessions: Iterable[tuple[str, str | None]], *, thoroughly: bool) -> None:
    if (records := run_records()).exists:
        with records.writing() as db:
            for user, session in sessions:
                runs.delete(db, runs.of_user(db, user, session))
        records.scrub(thoroughly=thoroughly)


def expire(store: Database, now: float) -> None:
    """Delete every user's data that is past its retention period."""
    with store.reading() as db:
        if not removal.expired_sessions(db, now):
            return
    with store.writing() as db:
        sessions = removal.expired_sessions(db, now)
        users = {user for user, _ in sessions}
        for user in users:
            removal.delete_expired(db, user, now)
    with suppress(StoreError):
        _delete_runs(sessions, thoroughly=False)
    # The data is already unreadable, so a run must not fail because traces of it remain.
    with suppress(StoreError):
        _remove_traces(store, users, None, thoroughly=False)


def _remove_traces(
    store: Database, users: Iterable[str], session: str | None, *, thoroughly: bool
) -> None:
    from ctxflow.cache.disk import erase

    try:
        for user in users:
            if thoroughly:
                inputs.drop_working_copies(user, session)
            else:
                with store.reading() as db:
                    inputs.drop_unused_copies(db, user)
            erase(key_of(user), thoroughly=thoroughly)
    except OSError as error:
        raise StoreError(
            f"the data is deleted, but some copies of it remain ({error}); delete it again"
        ) from None
    finally:
        store.scrub(thoroughly=thoroughly)
