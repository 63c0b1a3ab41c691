"""The proxy and the TLS settings that the environment asks for, read as litellm reads them."""

import os
import ssl
import urllib.request
from functools import cache, lru_cache
from pathlib import Path
from urllib.parse import urlsplit

import certifi

from ctxflow.errors import ModelError

_PROXY_VARIABLES = [
    case(f"{kind}_proxy")
    for kind in ("http", "https", "all", "no")
    for case in (str.lower, str.upper)
]


def proxy_for(url: str) -> str | None:
    """Return the proxy that HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY give for a URL."""
    return _proxy_for(url, tuple(map(os.environ.get, _PROXY_VARIABLES)))


@lru_cache(maxsize=64)
def _proxy_for(url: str, variables: tuple[str | None, ...]) -> str | None:
    """Look the proxy up. This is cached by `variables`, as urllib reads the whole environment."""
    proxies, scheme = urllib.request.getproxies(), url.partition(":")[0].lower()
    proxy = proxies.get(scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(urlsplit(url).netloc.rpartition("@")[2]):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def ca_bundle() -> str | None:
    """Return the file of trusted certificates, or None if SSL_VERIFY turns checking off."""
    verify = os.environ.get("SSL_VERIFY", "")
    if verify.strip().lower() == "false":
        return None
    named = (verify, os.environ.get("SSL_CERT_FILE", ""))
    return next((each for each in named if each and Path(each).exists()), None) or certifi.where()


@cache
def tls_context(bundle: str | None) -> ssl.SSLContext:
    """Make the context for a bundle, which takes tens of milliseconds."""
    try:
        context = ssl.create_default_context(cafile=bundle)
    except OSError as error:
        fix = "give SSL_CERT_FILE a file of PEM certificates"
        raise ModelError(f"cannot read the CA bundle {bundle} ({error}); {fix}") from None
    if bundle is None:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
