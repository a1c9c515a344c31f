"""What a server's address says: who serves the API there, and in which region."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from cacheplan.providers.dialect import Host

# OpenAI's regional addresses, and Vertex's for the OpenAI client.
_REGION = re.compile(r"//([a-z]+)\.api\.openai\.com|aiplatform[\w.-]*\.googleapis\.com/.*/locations/([\w-]+)")
_CLOUDS: dict[str, Host] = {
    r"bedrock[\w.-]*\.(amazonaws\.com|api\.aws)": "bedrock",
    r"[\w-]*aiplatform[\w.-]*\.googleapis\.com": "vertex",
}


class Server(NamedTuple):
    """The server that a client is configured for, and a way to ask it what it is."""

    url: str
    """The base URL, to which `/chat/completions` is added."""
    get: Callable[[str, float], Any]
    """From a URL on that server and a time-out in seconds, its JSON, or for an async call an awaitable of that.

    It sends the caller's credential and follows no redirect. It gives None for a status from 300 to 428, and raises for
    any other failure.
    """


@lru_cache(maxsize=256)
def host_at(url: str, api: str, model: str) -> Host:
    """Who answers a request for `model` at this base URL or endpoint.

    No address shows that a `compatible` server is self-hosted: only the server itself can say so.
    """
    domain = urlsplit(url).hostname or ""
    if domain.endswith(".azure.com"):
        return "azure"
    if api == "openai-chat" and f".{domain}".endswith(".openrouter.ai"):
        return "openrouter"
    # Another address in front of the vendor's own API or model is a proxy for the real thing.
    if not api.startswith("openai"):
        return next((host for pattern, host in _CLOUDS.items() if re.fullmatch(pattern, domain)), "direct")
    own_model = model.startswith("gpt-") and not model.startswith("gpt-oss")
    return "direct" if own_model or domain.endswith("api.openai.com") else "compatible"


def region_at(url: str) -> str:
    """Empty where the address names none."""
    found = _REGION.search(url)
    return found[1] or found[2] if found else ""
