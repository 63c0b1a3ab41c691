"""Seeded random graphs, run by the scheduler alone on a virtual clock."""

import asyncio
import math
import random

import pytest

from ctxflow.scheduler.plan import Edge, Node, Outcome, Plan, State
from ctxflow.scheduler.scheduler import Scheduler
from support.virtual_time import now, virtually


def random_plan(rng):
    nodes = []

    def edges(limit):
        sources = rng.sample(nodes, rng.randint(0, min(limit, len(nodes))))
        waits = (0, 0, 1, 3, math.inf)
        return tuple(
            Edge(each.id) if rng.random() < 0.55 else Edge(each.id, False, rng.choice(waits))
            for each in sources
        )

    for number in range(rng.randint(1, 25)):
        critical, eager = rng.random() < 0.4, [each.id for each in nodes if not each.lazy]
        needs = rng.sample(eager, min(2, len(eager))) if rng.random() < 0.15 else ()
        condition = edges(2) if rng.random() < 0.25 else None
        lazy = not critical and rng.random() < 0.2
        nodes.append(Node(f"n{number}", edges(4), condition, tuple(needs), lazy, critical))
    reads = {edge.source: edge for edge in edges(3)}
    reads |= {n.id: Edge(n.id) for n in nodes if n.critical}
    return Plan([*nodes, Node("goal", tuple(reads.values()), critical=True)])


class RandomWork:
    def __init__(self, rng):
        self.rng = rng
        self.started, self.decided, self.ended, self.order = {}, {}, {}, []

    def should_run(self, node):
        assert node.id not in self.decided
        self.decided[node.id] = now()
        return self.rng.random() < 0.7

    def start(self, node):
        self.order.append(("start", node.id))
        self.started[node.id] = now()
        seconds, fails = self.rng.choice((None, 0, 1, 2, 5, 40)), self.rng.random() < 0.05

        async def job():
            await asyncio.sleep(seconds)
            if fails:
                raise RuntimeError("scripted failure")
            return Outcome(State.DONE)

        return Outcome(State.DONE) if seconds is None or node.id == "goal" else job

    def settled(self, node, outcome):
        self.order.append(("settle", node.id))
        self.ended[node.id] = now()


def simulate(seed):
    rng = random.Random(seed)
    plan, work = random_plan(rng), RandomWork(rng)

    async def main():
        scheduler = Scheduler(plan, work)
        scheduler.start()
        await scheduler.finish()  # The virtual loop raises if this would never end.
        await asyncio.sleep(0)
        assert len(asyncio.all_tasks()) == 1
        return scheduler

    return plan, work, virtually(main())


@pytest.fixture(scope="module")
def runs():
    return {seed: simulate(seed) for seed in range(1500)}


def started_nodes(runs):
    for seed, (plan, work, scheduler) in runs.items():
        yield from ((seed, n, work, scheduler) for n in plan.nodes if n.id in work.started)


def test_every_run_ends_with_every_node_settled_once_and_started_at_most_once(runs):
    for seed, (plan, work, scheduler) in runs.items():
        assert len(work.order) == len(set(work.order)), seed
        assert scheduler.outcomes.keys() == work.ended.keys() == plan.rank.keys(), seed
        errors = [each.error for each in scheduler.outcomes.values() if each.error]
        assert all(str(error) == "scripted failure" for error in errors), seed
    assert 0.1 < sum(bool(run[2].halted_by) for run in runs.values()) / len(runs) < 0.9


def test_no_node_starts_before_a_required_input_or_after_one_failed(runs):
    for seed, node, work, scheduler in started_nodes(runs):
        before = work.order[: work.order.index(("start", node.id))]
        required = [edge.source for edge in node.edges if edge.required]
        assert all(("settle", source) in before for source in (*required, *node.needs)), seed
        assert all(scheduler.outcomes[each].state is not State.FAILED for each in required), seed


def test_a_node_waits_for_an_optional_input_until_it_comes_and_never_past_its_wait(runs):
    checked = 0
    for seed, node, work, _ in started_nodes(runs):
        if node.lazy:
            continue  # Its clock starts when it is asked for.

        def ready_at(edges, earliest, work=work):
            ready = max([earliest, *(work.ended[e.source] for e in edges if e.required)])
            return max([ready, *(min(work.ended[e.source], ready + e.wait) for e in edges)])

        decided = ready_at(node.condition or (), 0)
        ordered = max([decided, *(work.ended[need] for need in node.needs)])
        reads = [edge for edge in node.reads if edge not in (node.condition or ())]
        assert work.started[node.id] == ready_at(reads, ordered), seed
        checked += 1
    assert checked > 5000


def test_nothing_starts_after_a_fatal_failure(runs):
    for seed, (_, work, scheduler) in runs.items():
        if scheduler.halted_by:
            after = work.order[work.order.index(("settle", scheduler.halted_by)) :]
            assert all(kind == "settle" for kind, _ in after), seed
