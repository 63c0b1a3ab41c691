"""Works out when each node of a recorded run ran, what it waited for, and the critical path."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from ctxflow import events
from ctxflow.events.result import UNFINISHED
from ctxflow.journal.reader import Attempt
from ctxflow.language.spec import OUTPUT

_INSTANT_MS = 0.5


@dataclass(slots=True)
class Read:
    """One node's read of a source, and how long it waited for it."""

    source: str
    required: bool
    wait_ms: float
    """The longest that the flow lets the reader wait for an optional source."""
    status: str | None
    """The status that the reader found, or None if it never read the source."""
    from_ms: float = 0.0
    waited_ms: float = 0.0
    added_ms: float = 0.0
    """The delay that this source alone added to the reader's start."""


@dataclass(slots=True)
class Span:
    """One node's bar on the timeline."""

    node: str
    kind: str
    detail: str
    parent: str | None
    status: str
    added_ms: float
    """The time at which its run, round or item began."""
    start_ms: float | None = None
    end_ms: float | None = None
    """The time at which it finished, or None if it never did."""
    read_ms: float | None = None
    needs: list[str] = field(default_factory=list)
    reads: list[Read] = field(default_factory=list)
    critical: bool = False


class Timeline:
    def __init__(self, attempt: Attempt) -> None:
        self.spans: dict[str, Span] = {}
        self.end_ms = attempt.ended.at_ms
        self._attempt = attempt
        self._children: dict[str | None, list[Span]] = defaultdict(list)
        self._by_end: dict[str, list[Span]] = {}
        for event in attempt.events_of(events.Event):
            self._apply(event)
        for span in self.spans.values():
            self._children[span.parent].append(span)
            self._measure_waits(span)
        self._mark_critical()

    def in_order(self, parent: str | None = None) -> Iterator[Span]:
        """Yield the spans in order of their start, with each step followed by those inside it."""
        for span in sorted(self._children[parent], key=self._sort_key):
            yield span
            yield from self.in_order(span.node)

    def _sort_key(self, span: Span) -> tuple[bool, float]:
        known = (span.start_ms, span.end_ms, self.end_ms)
        return span.node == OUTPUT, next(each for each in known if each is not None)

    def _apply(self, event: events.Event) -> None:
        attempt, span = self._attempt, self.spans.get(getattr(event, "node", ""))
        match event:
            case events.RunStarted() | events.NodesAdded():
                self.spans |= {node: self._new_span(node, event.at_ms) for node in event.nodes}
            case events.NodeStarted() if span:
                span.start_ms, span.status = event.at_ms, "unfinished"
            case events.ContextRead() if span:
                found = {attempt.resolve(span.node, s): each for s, each in event.found.items()}
                for read in span.reads:
                    read.status = found.get(read.source, read.status)
                if span.read_ms is None and span.start_ms is not None:
                    span.read_ms = event.at_ms
            case events.NodeFinished() if span:
                span.status = event.status
                span.end_ms = None if event.status in UNFINISHED else event.at_ms

    def _new_span(self, node: str, at_ms: float) -> Span:
        attempt, shape = self._attempt, self._attempt.shape(node)
        return Span(
            *(node, shape["kind"], shape["detail"], attempt.parent(node), "waiting", at_ms),
            needs=[attempt.resolve(node, each) for each in shape["needs"]],
            reads=[
                Read(attempt.resolve(node, source), required, wait * 1000, None)
                for source, (required, wait) in shape["reads"].items()
            ],
        )

    def _end(self, node: str) -> float:
        end = self.spans[node].end_ms
        return self.end_ms if end is None else end

    def _measure_waits(self, span: Span) -> None:
        """Measure how long a node waited for each source.

        The wait for a required slot counts from when the steps before the reader were done. The
        wait for an optional source counts from when all required ones had arrived.
        """
        start = self._end(span.node) if span.start_ms is None else span.start_ms
        required = [read for read in span.reads if read.required]
        before = [*span.needs, *(r.source for r in required if r.source.startswith("steps."))]
        parent = self.spans.get(span.parent or "")
        called = parent.start_ms if parent and span.kind != "slot" else None
        ready = min(max([span.added_ms, called or 0.0, *map(self._end, before)]), start)
        ends = sorted([ready, ready, *(min(self._end(read.source), start) for read in required)])
        for read in span.reads:
            end = min(self._end(read.source), start)
            read.from_ms = ready if read.required else ends[-1]
            read.waited_ms = max(end - read.from_ms, 0.0)
            read.added_ms = max(end - ends[-2], 0.0) if read.required else read.waited_ms

    def _mark_critical(self) -> None:
        ran = [span for span in self._children[None] if span.start_ms is not None]
        failed = [span for span in ran if span.status == "failed" and span.kind != "slot"]
        last = self.spans[OUTPUT] if self.spans[OUTPUT] in ran else self._latest(failed or ran)
        while last and not last.critical:
            last.critical = True
            for read in last.reads:
                if read.status == "late" and read.waited_ms > _INSTANT_MS:
                    self.spans[read.source].critical = True  # It cost the reader its whole `wait`.
            inside = [each for each in self._children[last.node] if each.end_ms is not None]
            last = self._latest(inside) or self._cause(last)

    def _latest(self, spans: list[Span]) -> Span | None:
        return max(spans, key=self._end_of, default=None)

    def _last_ended(self, parent: str, by_ms: float) -> Span | None:
        """Return the child of `parent` that ended last, at or before a time."""
        if parent not in self._by_end:
            self._by_end[parent] = sorted(self._children[parent], key=self._end_of)
        count = bisect_right(self._by_end[parent], by_ms, key=self._end_of)
        return self._by_end[parent][count - 1] if count else None

    def _end_of(self, span: Span) -> float:
        return self._end(span.node)

    def _cause(self, span: Span) -> Span | None:
        """Return the span that this one waited for last."""
        start = self._end(span.node) if span.start_ms is None else span.start_ms
        waited = [r.source for r in span.reads if r.required or r.waited_ms > _INSTANT_MS]
        sources = [self.spans[each] for each in (*span.needs, *waited)]
        if span.node == OUTPUT:
            sources += [each for each in self._children[None] if each.kind not in ("slot", OUTPUT)]
        cause = self._latest([each for each in sources if self._end(each.node) <= start])
        if span.parent and (cause is None or self._end(cause.node) < span.added_ms):
            earlier = self._last_ended(span.parent, span.added_ms)  # an earlier round or item
            return earlier or self._cause(self.spans[span.parent])
        return cause
