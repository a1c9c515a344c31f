"""Reaches one provider, with the key that its SDK would take from the environment."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, NamedTuple
from urllib.parse import quote

import httpx2

from cacheplan.cost_models.names import BEDROCK_PREFIX, Family, family, vendor_name
from cacheplan.errors import CacheplanError, SettingsError
from cacheplan.providers.apis import dialect_for
from cacheplan.providers.dialect import Dialect
from cacheplan.providers.endpoints import PROVIDER_URLS, has_foreign_key
from cacheplan.providers.hosts import host_at
from cacheplan.providers.plain import Json, dig
from cacheplan.providers.refusals import Refusal

_TIMEOUT_SECONDS = 120.0
_QUOTED_CHARS = 300
_BEDROCK_NAME = re.compile(rf"{BEDROCK_PREFIX.pattern}|^(?:[a-z-]+\.)?amazon\.")


class Access(NamedTuple):
    """Where an API's SDK looks for its address and its key."""

    url_variable: str
    default_url: str
    key_variables: tuple[str, ...]
    """The first that is set is used."""
    sells: Family | None
    """The only models at the default address, if they are of one family."""


_OPENAI = Access("OPENAI_BASE_URL", PROVIDER_URLS["openai"], ("OPENAI_API_KEY",), "gpt")
ACCESS = {
    "anthropic": Access(
        "ANTHROPIC_BASE_URL", PROVIDER_URLS["anthropic"], ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"), "claude"
    ),
    "openai-chat": _OPENAI,
    "openai-responses": _OPENAI,
    "gemini": Access("GOOGLE_GEMINI_BASE_URL", PROVIDER_URLS["gemini"], ("GOOGLE_API_KEY", "GEMINI_API_KEY"), "gemini"),
    "bedrock-converse": Access(
        "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
        "https://bedrock-runtime.{region}.amazonaws.com",
        ("AWS_BEARER_TOKEN_BEDROCK",),
        None,
    ),
}


class CheckError(CacheplanError):
    """The check cannot go on. With `maybe_billed`, the last request's cost is not known."""

    def __init__(self, message: str, maybe_billed: bool = False) -> None:
        super().__init__(message)
        self.maybe_billed = maybe_billed


class RefusedError(CheckError):
    """The provider refused one request for what it holds, and may take the others."""


def usual_api(model_name: str) -> str:
    if _BEDROCK_NAME.search(model_name):
        return "bedrock-converse"
    if "/" in model_name.removeprefix("models/"):  # a gateway's name
        return "openai-chat"
    own = {"claude": "anthropic", "gpt": "openai-responses", "gemini": "gemini"}
    return own.get(family(vendor_name(model_name)), "openai-chat")


@dataclass(frozen=True)
class Connection:
    """One model at one address. It never repeats a request or follows a redirect."""

    dialect: Dialect
    model_name: str
    url: str
    key_variable: str
    key: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)

    @property
    def shown_url(self) -> str:
        return self._without_key(self.url)

    def send(self, request: Json) -> Any:
        """The response's JSON. Raises `CheckError`."""
        path, body = self._on_the_wire(request)
        try:
            response = httpx2.post(self.url + path, json=body, headers=self.headers, timeout=_TIMEOUT_SECONDS)
        except httpx2.HTTPError as error:
            connected = not isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError)
            raise CheckError(f"no answer from {self.shown_url}: {self._quoted(error)}", connected) from None
        try:
            answer = response.json()
        except ValueError:
            answer = None
        if not response.is_success:
            said = dig(answer, "error", "message") or dig(answer, "message") or response.text
            raise self._error(Refusal(response.status_code, str(said)))
        if refusal := self.dialect.refusal_in(answer):
            raise self._error(refusal)
        return answer

    def _on_the_wire(self, request: Json) -> tuple[str, Json]:
        body, name = dict(request), quote(self.dialect.model_name(request), safe="")
        if self.dialect.api == "gemini":
            del body["model"]
            return f"/v1beta/models/{name}{self.dialect.path}", body
        body.pop("modelId", None)
        return self.dialect.path.format(modelId=name), body

    def _error(self, refusal: Refusal) -> CheckError:
        status, place = refusal.status, self.shown_url
        said = f"(status {status}: {self._quoted(refusal.text)})" if status else f"({self._quoted(refusal.text)})"
        # Gemini answers a bad key with 400. The text is left out, since some providers quote part of the key.
        if status == 401 or (status == 400 and re.search(r"(?i)api[ _-]?key", refusal.text)):
            return CheckError(f"{place} did not accept the key in {self.key_variable} (status {status}).")
        if status == 403:
            return CheckError(f"the key in {self.key_variable} may not use {self.model_name} at {place} {said}.")
        if refusal.is_about_account:
            return CheckError(f"the account has reached a rate limit or its quota {said}. Try again later.")
        if status == 404:
            return CheckError(f"{place} has no model {self.model_name!r} on the {self.dialect.api} API {said}.")
        if status and 300 <= status < 400:
            return CheckError(f"{place} redirects elsewhere, and the key is not sent on. Give the final address.")
        if refusal.is_about_content:
            return RefusedError(f"the request was refused {said}.")
        return CheckError(f"{place} failed {said}. Try again later.")

    def _quoted(self, said: object) -> str:
        return self._without_key(str(said) or type(said).__name__)[:_QUOTED_CHARS]

    def _without_key(self, text: str) -> str:
        # Whole words only, since a local server's key may be any placeholder, such as "x".
        return re.sub(rf"(?<!\w){re.escape(self.key)}(?!\w)" if len(self.key) < 8 else re.escape(self.key), "***", text)


def connect(api: str, model_name: str, url: str) -> Connection:
    """Sends nothing. An empty `url` stands for the API's own provider."""
    access = ACCESS[api]
    variable = next((name for name in access.key_variables if os.environ.get(name, "").strip()), None)
    if variable is None:
        raise SettingsError(f"no key for the {api} API: set {' or '.join(access.key_variables)}")
    key = os.environ[variable].strip()
    headers = _headers(api, key)
    # The HTTP library's own error would quote the value.
    if not all(re.fullmatch(r"[ -~]*", name + value) for name, value in headers.items()):
        raise SettingsError(f"{variable}, or a header set in the environment, has a character that cannot be sent")
    url = url or _default_url(access, model_name, headers)
    return Connection(dialect_for(api, host_at(url, api, model_name)), model_name, url, variable, key, headers)


def _headers(api: str, key: str) -> dict[str, str]:
    """The SDKs' own where they are always installed, since these hold the API's version and the project to bill."""
    if api == "gemini":
        return {"x-goog-api-key": key}
    if api == "bedrock-converse":
        return {"authorization": f"Bearer {key}"}
    sdk = import_module("anthropic").Anthropic if api == "anthropic" else import_module("openai").OpenAI
    with sdk(api_key=key) as client:
        headers = client.auth_headers | client.default_headers
    return {name.lower(): value for name, value in headers.items() if isinstance(value, str)}


def _default_url(access: Access, model_name: str, headers: Mapping[str, str]) -> str:
    if access.sells is None:
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or ""
        if not re.fullmatch(r"[a-z0-9-]+", region):
            raise SettingsError("set AWS_REGION to a region, such as us-east-1")
        return access.default_url.format(region=region)
    # Otherwise one vendor would be handed the key that is meant for another.
    plain_name = model_name.removeprefix("models/")
    if "/" in plain_name or family(vendor_name(plain_name)) != access.sells or has_foreign_key(headers):
        raise SettingsError(
            f"this model or key is not for {access.default_url}: set {access.url_variable} to its server's address"
        )
    return access.default_url
