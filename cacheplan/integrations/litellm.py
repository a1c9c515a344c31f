"""LiteLLM: `hook` for its gateway and router, and `completion` and `acompletion` in place of the SDK's."""

from collections.abc import Callable, Mapping
from threading import Lock
from typing import Any

import litellm
from cachetools import TTLCache
from litellm.integrations.custom_logger import CustomLogger

from cacheplan.integrations.guard import contained
from cacheplan.integrations.litellm_call import ALREADY_PLANNED, FUNCTIONS, Attempt, unhooked
from cacheplan.integrations.live import Planner, default_planner
from cacheplan.integrations.sdk.recovery import Remedy
from cacheplan.providers.plain import Json

_APIS = {function: api for api, function in FUNCTIONS.items()}
_REJECTIONS_REMEMBERED, _REJECTION_SECONDS = 1000, 600


class CachePlanHook(CustomLogger):
    """planner, tenant: as for `cacheplan.wrap`. In the gateway the tenant is by default the calling key's hash."""

    def __init__(self, *, planner: Planner | None = None, tenant: str | None = None) -> None:
        super().__init__()
        self.planner, self._tenant = planner or default_planner(), tenant
        self._remedies: TTLCache[tuple[str, bytes], Remedy] = TTLCache(_REJECTIONS_REMEMBERED, _REJECTION_SECONDS)
        self._lock = Lock()

    def completion(self, model: str, messages: list[Any], **options: Any) -> Any:
        """`litellm.completion`, planned. LiteLLM runs no hook before a synchronous call."""
        if _may_change_model(options):
            return litellm.completion(model=model, messages=messages, **options)
        attempt = Attempt(self.planner, self._tenant, "openai-chat", {"model": model, "messages": messages, **options})
        while True:
            try:
                response = litellm.completion(**_reporting(attempt.planned(), attempt.logged))
            except Exception as error:
                _recover_once(attempt, error)
            else:
                attempt.logged({}, response)
                return response

    async def acompletion(self, model: str, messages: list[Any], **options: Any) -> Any:
        """`litellm.acompletion`, planned. Unlike the hook, it can itself send a rejected request again."""
        if _may_change_model(options):
            return await litellm.acompletion(model=model, messages=messages, **options)
        attempt = Attempt(self.planner, self._tenant, "openai-chat", {"model": model, "messages": messages, **options})
        while True:
            try:
                with unhooked():
                    response = await litellm.acompletion(**_reporting(await attempt.aplanned(), attempt.alogged))
            except Exception as error:
                _recover_once(attempt, error)
            else:
                await attempt.alogged({}, response)
                return response

    async def async_pre_call_deployment_hook(self, kwargs: Json, call_type: Any) -> Json | None:
        """Runs once the router has chosen a deployment, so the real model is known, and again for each retry."""
        with contained("planning a LiteLLM call"):
            api = _APIS.get(getattr(call_type, "value", ""))
            if api is None or ALREADY_PLANNED.get() or _may_change_model(kwargs):
                return None
            latest = _Latest.of(kwargs["litellm_logging_obj"])
            if latest.attempt and latest.attempt.plan.outcome and latest.attempt.api != api:
                return None  # LiteLLM is translating a request that is already planned
            attempt = latest.attempt = Attempt(self.planner, self._tenant, api, kwargs)
            if self._remedies:
                key = attempt.tenant, attempt.identity
                with self._lock:
                    attempt.remedy = self._remedies.pop(key, None)
            return await attempt.aplanned()
        return None

    async def async_post_call_failure_deployment_hook(
        self, request_data: Mapping[str, Any], exception: Exception, call_type: Any, fallback_depth: int | None = None
    ) -> None:
        """A hook cannot send the request again, so the remedy waits for the router's retry, or the client's."""
        with contained("reading a rejection"):
            if getattr(call_type, "value", "") in _APIS and not ALREADY_PLANNED.get():
                attempt = _Latest.of(request_data["litellm_logging_obj"]).attempt
                if attempt and (remedy := attempt.remedy_for(exception)):
                    key = attempt.tenant, attempt.identity
                    with self._lock:
                        self._remedies[key] = remedy


class _Latest:
    """A success callback on one call's logging object, which the gateway's retries and fallbacks share."""

    attempt: Attempt | None = None

    @classmethod
    def of(cls, logging: Any) -> "_Latest":
        callbacks = logging.dynamic_async_success_callbacks or []
        for callback in callbacks:
            if isinstance(owner := getattr(callback, "__self__", None), cls):
                return owner
        latest = cls()
        logging.dynamic_async_success_callbacks = [*callbacks, latest.logged]
        return latest

    async def logged(self, details: Json, response: Any, *times: object) -> None:
        if self.attempt:
            await self.attempt.alogged(details, response)


def _may_change_model(request: Mapping[str, Any]) -> bool:
    """LiteLLM would then send a request that was planned for one model to another."""
    return bool(request.get("fallbacks") or request.get("context_window_fallback_dict"))


def _reporting(request: Json, callback: Callable[..., object]) -> Json:
    """A stream's usage is known only when LiteLLM has assembled it for its callbacks."""
    if request.get("stream"):
        request["success_callback"] = [*(request.get("success_callback") or ()), callback]
    return request


def _recover_once(attempt: Attempt, error: Exception) -> None:
    if attempt.remedy or not (remedy := attempt.remedy_for(error)):
        raise error
    attempt.remedy = remedy


hook = CachePlanHook()
completion, acompletion = hook.completion, hook.acompletion
