"""What a request says about its caller."""

import json
import re
from base64 import urlsafe_b64decode
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from math import isfinite

from yarl import URL

_IDENTIFYING = ("authorization", "api-key", "apikey", "organization", "project", "workspace", "-key", "-token")
_NEW_ON_EACH_CALL = ("idempotency", "x-amz-", "x-codex-", "x-claude-code-")
_VERTEX_PROJECT = re.compile(r"/v\d\w*/projects/[^/]+/")
_OWNER_CLAIMS = ("iss", "sub", "aud", "tid", "org_id")
_TIMEOUTS = ("x-stainless-read-timeout", "x-stainless-timeout", "x-server-timeout")


def tenant_of(base: str, url: URL, headers: Mapping[str, str]) -> str:
    """A hash of the upstream and the credential, or of its owner where it is a token that gets renewed."""
    named = ((name.lower(), value) for name, value in (*headers.items(), *url.query.items()))
    identity = sorted((name, _owner_of(value, url) or value) for name, value in named if _identifies(name))
    return sha256(repr([base, identity]).encode()).hexdigest()[:32]


def timeout_of(headers: Mapping[str, str]) -> float | None:
    """In seconds, as the providers' SDKs state it."""
    for name in _TIMEOUTS:
        with suppress(ValueError):
            if isfinite(seconds := float(headers.get(name, ""))) and seconds > 0:
                return seconds
    return None


def _owner_of(credential: str, url: URL) -> str:
    """The Vertex project of Google's token, or the subject of a JWT that expires. Empty for any other.

    The upstream verifies the token. A caller that it refuses is shown nothing of the tenant's state.
    """
    token = credential.rpartition(" ")[2]
    if token.startswith("ya29.") and (project := _VERTEX_PROJECT.match(url.path)):
        return repr(["project", project[0].split("/")[3]])
    with suppress(ValueError, RecursionError):
        _, payload, _ = token.split(".")
        claims = json.loads(urlsafe_b64decode(payload + "=="))
        if isinstance(claims, dict) and all(map(claims.get, ("iss", "sub", "exp"))):
            return repr([claims.get(name) for name in _OWNER_CLAIMS])
    return ""


def _identifies(name: str) -> bool:
    is_credential = name in ("key", "access_token") or any(word in name for word in _IDENTIFYING)
    return is_credential and not any(word in name for word in _NEW_ON_EACH_CALL)
