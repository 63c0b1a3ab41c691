"""The price of a call, from the model's entry in litellm's table."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from ctxflow.models.catalog import Entry
from ctxflow.models.remote.usage import Usage

_THRESHOLD = re.compile(r"input_cost_per_token(_above_(\d+)k_tokens)")


def price(entry: Entry, usage: Usage, service_tier: str | None, now: datetime) -> float | None:
    """Return the cost in dollars, or None if the entry has no price. `now` is in UTC."""
    rates = {**entry, **_tier(entry, usage.input_tokens)}
    for suffix in (_long_prompt_suffix(entry, usage.input_tokens), f"_{service_tier}"):
        rates |= {k.replace(suffix, ""): v for k, v in rates.items() if suffix and suffix in k}
    if (off_peak := entry.get("off_peak_pricing")) and _is_off_peak(off_peak, now):
        rates |= off_peak
    if "input_cost_per_token" not in rates:
        return None
    per_input, per_output = rates["input_cost_per_token"], rates.get("output_cost_per_token", 0)
    cached, written = usage.cached_input_tokens, usage.cache_write_tokens
    return float(
        max(usage.input_tokens - cached - written, 0) * per_input
        + cached * rates.get("cache_read_input_token_cost", per_input)
        + written * rates.get("cache_creation_input_token_cost", per_input)
        + max(usage.output_tokens - usage.reasoning_tokens, 0) * per_output
        + usage.reasoning_tokens * rates.get("output_cost_per_reasoning_token", per_output)
    )


def _tier(entry: Entry, input_tokens: int) -> Mapping[str, Any]:
    """Return the tier for the prompt's length, which then prices all of the call's tokens."""
    tiers = sorted(entry.get("tiered_pricing", ()), key=lambda tier: tier["range"])
    last = tiers[-1] if tiers else {}
    return next((tier for tier in tiers if input_tokens <= tier["range"][1]), last)


def _long_prompt_suffix(entry: Entry, input_tokens: int) -> str:
    thresholds = filter(None, map(_THRESHOLD.fullmatch, entry))
    passed = [(int(each[2]), each[1]) for each in thresholds if input_tokens > int(each[2]) * 1000]
    return max(passed)[1] if passed else ""


def _is_off_peak(pricing: Mapping[str, Any], now: datetime) -> bool:
    zone = pricing.get("weekday_timezone")
    weekday, time = (now.astimezone(ZoneInfo(zone)) if zone else now).isoweekday(), f"{now:%H:%M}"
    for window in pricing.get("windows", [pricing]):
        hours = window.get("hours_utc", [])
        for span in [hours] if isinstance(hours, str) else hours:
            start, end = span.split("-")
            is_inside = start <= time < end if start < end else time >= start or time < end
            if is_inside and weekday in window.get("weekdays", [weekday]):
                return True
    return False
