"""Making again what is derived from turns."""

from collections.abc import Mapping
from dataclasses import replace

from ctxflow.language.spec import FlowSpec
from ctxflow.store import entries, facts, jobs, summaries, turns, users
from ctxflow.store.database import Database
from ctxflow.store.records import Reader


def rebuild(store: Database, reader: Reader) -> dict[str, int]:
    """Memories are kept, since making them again takes a model."""
    user, count = reader.user, 0
    with store.writing() as db:
        users.advance(db, user, generation=True)
        dropped = summaries.drop(db, user, reader.session)
        entries.drop(db, user, reader.session)
        for turn in turns.every(db, reader):
            entries.add_turn(db, user, turn)
            count += 1
        memories = facts.every(db, reader)
        for fact in memories:
            entries.add(db, user, fact.source, fact.text, fact.seq)
    return {"turns": count, "memories": len(memories), "summaries": dropped}


def extract_again(
    store: Database, reader: Reader, flow: FlowSpec, models: Mapping[str, str]
) -> None:
    """Queue the jobs that the turns would have caused, had they all been this flow's."""
    assert flow.conversation is not None
    user, details = reader.user, {"models": models, "inputs": {}}
    with store.writing() as db:
        users.advance(db, user, generation=True)
        jobs.drop(db, reader, flow.name)
        if flow.conversation.memory:
            facts.drop(
                db, user, {f.seq for f in facts.every(db, reader) if f.audience.agent == flow.agent}
            )
        latest = {}
        for turn in turns.every(db, reader):
            if replace(reader, agent=flow.agent, client=turn.audience.client).sees(turn.audience):
                latest[turn.session, turn.audience.client] = turn
                if flow.conversation.memory and turn.role == "user" and turn.content.strip():
                    jobs.add(db, user, flow.name, jobs.FACTS, turn, details)
        for turn in latest.values():
            jobs.add(db, user, flow.name, jobs.SLOTS, turn, details)
