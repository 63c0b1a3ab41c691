"""Sends a test's model calls through one transport."""

from ctxflow.models.remote import transport
from ctxflow.models.remote.litellm.loading import import_litellm

CALLBACKS = ("input_callback", "success_callback", "_async_success_callback")


def use_transport(name, monkeypatch):
    if name == "litellm":
        monkeypatch.setattr(transport, "_can_go_direct", lambda model: False)
    elif name == "litellm with callbacks":
        set_callback(monkeypatch, lambda *arguments: None)


def set_callback(monkeypatch, callback):
    """litellm copies callbacks between its lists, so each list is replaced for the test."""
    litellm = import_litellm()
    for name in CALLBACKS:
        monkeypatch.setattr(litellm, name, [])
    litellm.success_callback.append(callback)
