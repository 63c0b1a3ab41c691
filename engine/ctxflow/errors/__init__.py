"""The exceptions that ctxflow raises. Each message names the cause and, if it can, the fix."""

from collections.abc import Iterable

from ctxflow.errors.diagnostics import Diagnostic


class CtxflowError(Exception):
    """The root of every error that ctxflow raises."""


class FlowError(CtxflowError):
    """A flow file is invalid. `diagnostics` holds every finding, warnings included."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = tuple(diagnostics)
        super().__init__(self.diagnostics)

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


class InputError(CtxflowError):
    """An input, option, setting or file from the user cannot be used."""


class NotFoundError(InputError):
    """No stored memory, turn or question has the id that was given."""


class ProducerError(CtxflowError):
    """Raise this in a producer to fail its slot with a message that cites no line of code."""


class ToolError(CtxflowError):
    """Raise this in a tool to fail its call with a message, which the model is then given."""

    def __init__(self, message: str = "", *, changed: Iterable[str] = ()) -> None:
        """`changed` lists the workspace files that the call changed before it failed."""
        super().__init__(message)
        self.changed = tuple(changed)


class StoreError(CtxflowError):
    """The store of conversations cannot be read or written."""


class StoreBusy(StoreError):
    """The store is locked or slow, so the same operation may succeed later."""


class RenderError(CtxflowError):
    """A template could not be filled with this run's values."""


class ModelError(CtxflowError):
    """A model call failed. It is `transient` if the same call may succeed later."""

    def __init__(
        self,
        message: str,
        *,
        transient: bool = False,
        retry_after: float | None = None,
        may_be_billed: bool = False,
        code: str | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.transient = transient
        self.retry_after = retry_after
        self.may_be_billed = may_be_billed


class NotReadyError(CtxflowError):
    """A run cannot do what was asked in its current state, such as take a second answer."""


class Suspended(BaseException):
    """A node cannot go on until a person answers. Like a cancellation, it is not a failure."""
