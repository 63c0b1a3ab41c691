"""Decides where a model's requests go, and which key and headers may go with them."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from ctxflow.errors import ModelError
from ctxflow.language.secret_values import fill_secrets, secrets_in
from ctxflow.models.catalog import Entry
from ctxflow.models.providers import Provider, configured_bases, rules_for
from ctxflow.models.resolver import Model
from ctxflow.models.settings import Endpoint, settings_path

# Without a key of its own, litellm would send the provider's usual one to any server.
NO_KEY = "no-key"
EMBEDDING_SECONDS = 30

_ADDRESS = re.compile(
    r"https?://(\S+@)?([\w.-]+|\[[\w:.%]+\])(:\d{1,5})?([/?]\S*)?$", re.IGNORECASE
)
_HEADER_VALUE = re.compile(r"[\t -~]*")


@dataclass(frozen=True, slots=True)
class Route:
    """The server, key and headers for one model's requests."""

    provider: str
    bare_name: str
    entry: Entry = field(repr=False)
    api_key: str | None = field(repr=False)
    """The key to send, or None for the provider's usual credentials."""
    key_variable: str
    server: str | None
    """The server's address, or None for the provider's own."""
    headers: Mapping[str, str] = field(repr=False)

    @property
    def rules(self) -> Provider:
        return rules_for(self.provider, self.bare_name)


def make_route(
    model: Model, provider: str, bare_name: str, entry: Entry, missing_key: Callable[[], str | None]
) -> Route:
    """Apply the rules on keys. `missing_key` names the provider's key variable if that is unset."""
    bases = configured_bases(provider)
    endpoint = model.endpoint or Endpoint()
    variable = endpoint.api_key_env or f"{provider.upper()}_API_KEY"
    unpaired = model.api_base not in (None, *bases) and endpoint.provider != provider
    key = None
    if unpaired and not rules_for(provider, bare_name).key_only:
        raise ModelError(
            f"{model.name} could send your credentials to {model.api_base}, which only the flow "
            f"pairs them with; if you trust it, {pairing_advice(model, f'provider: {provider}')}"
        )
    if endpoint.api_key_env:
        key = os.environ.get(variable, "").strip()
        if not key:
            raise ModelError(f"{model.name} needs a key: set {variable}, as {settings_path()} says")
    elif unpaired:
        key = NO_KEY
    elif missing := missing_key():
        if not bases and not model.api_base:
            raise ModelError(
                f"{model.name} needs a key: set the environment variable {missing}, "
                "or choose another model with --model"
            )
        key = NO_KEY  # A server of the user's own may well need none.
    server = model.api_base or next(iter(bases), None)
    return Route(provider, bare_name, entry, key, variable, server, _headers(model))


def check_server(model: Model, route: Route) -> None:
    """Raise ModelError unless a provider in our table has a usable address."""
    variable = f"{route.provider.upper()}_{route.rules.base_variables[0]}"
    if not (server := route.server or route.rules.base_url):
        raise ModelError(f"{model.name} needs an address: set {variable}, or give it an `api_base`")
    if not _ADDRESS.match(server):
        raise ModelError(
            f"{server} is not an address for {model.name}; set {variable} to one such as "
            "http://localhost:8080/v1"
        )


def pairing_advice(model: Model, grant: str) -> str:
    return f'add `endpoints: [{{api_base: "{model.api_base}", {grant}}}]` to {settings_path()}'


def check_header(model: Model, what: str, value: str) -> str:
    """Return a key or a header's value, trimmed. Raises ModelError if HTTP cannot carry it."""
    if not _HEADER_VALUE.fullmatch(value := value.strip()):
        raise ModelError(
            f"{what} for {model.name} has a line break, or a character outside ASCII; remove it"
        )
    return value


def _headers(model: Model) -> dict[str, str]:
    secrets = {name: os.environ.get(name, "") for name in secrets_in(model.headers)}
    if missing := [name for name, value in secrets.items() if not value]:
        raise ModelError(f"the `headers` of {model.name} need a secret: set {', '.join(missing)}")
    filled = fill_secrets(model.headers, secrets).items()
    return {name: check_header(model, f"the header {name}", value) for name, value in filled}
