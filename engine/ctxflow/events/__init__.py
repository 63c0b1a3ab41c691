"""The events that a run emits. Pass `on_event=` to `Flow.run` to receive them in order.

A `node` is `slots.NAME`, `steps.NAME` or `output`. Inside a loop or sub-flow, NAME is a path such
as `loop[2]/write`. Later releases add kinds and fields, so ignore what you do not know.
"""

from dataclasses import dataclass

from ctxflow.events.kinds import (
    BackgroundCallEnded,
    ContextRead,
    Downloading,
    Event,
    ModelCalled,
    ModelFailed,
    ModelReplied,
    NodeFinished,
    NodesAdded,
    NodeStarted,
    Notice,
    ProducerCalled,
    PromptBuilt,
    QuestionAnswered,
    QuestionAsked,
    ReasoningStreamed,
    ReplyChecked,
    RunStarted,
    SlotCut,
    TextStreamed,
    ToolCalled,
    ToolFinished,
)
from ctxflow.events.result import Result

__all__ = [
    "BackgroundCallEnded",
    "ContextRead",
    "Downloading",
    "Event",
    "ModelCalled",
    "ModelFailed",
    "ModelReplied",
    "NodeFinished",
    "NodeStarted",
    "NodesAdded",
    "Notice",
    "ProducerCalled",
    "PromptBuilt",
    "QuestionAnswered",
    "QuestionAsked",
    "ReasoningStreamed",
    "ReplyChecked",
    "RunFinished",
    "RunStarted",
    "SlotCut",
    "TextStreamed",
    "ToolCalled",
    "ToolFinished",
]


@dataclass(frozen=True, slots=True)
class RunFinished(Event):
    """The last event of every run, even a cancelled one."""

    result: Result
