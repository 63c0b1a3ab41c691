"""Rebuilds the data that is derived from turns."""

from collections.abc import Mapping

from ctxflow.language.spec import FlowSpec
from ctxflow.search.analysis import analyse
from ctxflow.store import entries, facts, jobs, summaries, turns, users
from ctxflow.store.connection import Database
from ctxflow.store.types import Reader


def rebuild(store: Database, reader: Reader) -> dict[str, int]:
    """Index the turns again and drop the summaries. Memories are kept, since they need a model."""
    user, count = reader.user, 0
    with store.reading() as db:
        analyses = {turn.seq: entries.analyse_turn(turn) for turn in turns.select_all(db, reader)}
    with store.writing() as db:
        users.advance(db, user, generation=True)
        dropped = summaries.drop(db, user, reader.session)
        entries.drop(db, user, reader.session)
        for turn in turns.select_all(db, reader):
            entries.add(db, user, turn, analyses.get(turn.seq) or entries.analyse_turn(turn))
            count += 1
        memories = facts.select_all(db, reader)
        for fact in memories:
            entries.add(db, user, fact.source, analyse(fact.text, fact.source.day), fact.seq)
    return {"turns": count, "memories": len(memories), "summaries": dropped}


def extract_again(
    store: Database, reader: Reader, flow: FlowSpec, models: Mapping[str, str]
) -> None:
    """Queue the jobs that the turns would have caused if they had all been this flow's.

    Each turn keeps its facts until it has new ones. Later turns of other sessions may supersede
    those, so they are queued too.
    """
    assert flow.conversation is not None
    user, details = reader.user, {"models": models, "inputs": {}, "again": True}
    for_facts, for_slots = (jobs.Queue(flow.name, flow.agent, k) for k in (jobs.FACTS, jobs.SLOTS))
    with store.writing() as db:
        latest = {}
        for turn in turns.select_all(db, Reader(user)):
            if not Reader(user, None, flow.agent, turn.audience.client).sees(turn.audience):
                continue
            if reader.session in (None, turn.session):
                latest[turn.session, turn.audience.client] = turn
            if latest and flow.conversation.memory and turn.role == "user" and turn.content.strip():
                jobs.drop(db, user, for_facts, turn.seq)
                jobs.add(db, user, for_facts, turn, details)
        for turn in latest.values():
            jobs.add(db, user, for_slots, turn, details)
