"""What Prometheus is told. No label holds anything that a request chose."""

import re

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from ctxflow import events

_SECONDS = (0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(f"ctxflow_{name}", about, labels, registry=registry)

        def times(name: str, about: str, label: str) -> Histogram:
            return Histogram(f"ctxflow_{name}", about, [label], registry=registry, buckets=_SECONDS)

        self.active = Gauge(
            "ctxflow_active_runs", "Runs and instances now open.", registry=registry
        )
        self.reloads = counter("reloads", "Edits of flows.", "flow", "outcome")
        self._requests = counter("requests", "Requests answered.", "route", "status")
        self._runs = counter("runs", "Runs that have ended.", "flow", "status")
        self._reads = counter("slot_reads", "How steps found slots.", "flow", "slot", "status")
        self._tokens = counter("tokens", "Tokens of runs' model calls.", "model", "direction")
        self._cost = counter("cost_usd", "Their cost, where it is known.", "model")
        self._request_time = times("request_seconds", "Until the answer began.", "route")
        self._run_time = times("run_seconds", "Until the run ended.", "flow")

    def answered(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._request_time.labels(route).observe(seconds)

    def take(self, flow: str, event: events.Event) -> None:
        match event:
            case events.ContextRead() if not re.match(r"slots\.", event.node):
                for source, status in event.found.items():
                    if source.startswith("slots."):
                        self._reads.labels(flow, source.removeprefix("slots."), status).inc()
            case events.ModelReplied(reply=reply) if not event.reused:
                self._tokens.labels(reply.model, "input").inc(reply.input_tokens)
                self._tokens.labels(reply.model, "output").inc(reply.output_tokens)
                self._cost.labels(reply.model).inc(reply.cost_usd or 0.0)
            case events.RunFinished():
                self._runs.labels(flow, event.result.status).inc()
                self._run_time.labels(flow).observe(event.at_ms / 1000)
