"""Sends a check's requests within its stated cost, and sets the cache model's prediction beside each usage."""

import math
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from cacheplan.cost_models.catalog import ModelOverride, find_model
from cacheplan.cost_models.models import Usage
from cacheplan.cost_models.terms import Terms
from cacheplan.errors import SettingsError
from cacheplan.providers.cache import PrefixCache
from cacheplan.providers.hosts import region_at
from cacheplan.providers.plain import Json
from cacheplan.providers.refusals import Refusal
from cacheplan.providers.usage import invoice_for, receipt_for
from cacheplan.simulations.audit.as_sent import read_sent
from cacheplan.simulations.check.connection import CheckError, Connection, RefusedError
from cacheplan.simulations.check.prompts import RequestWriter
from cacheplan.simulations.check.trials import Trial, rule_trials, sizing_trial
from cacheplan.simulations.check.verdicts import Outcome, Verdict, as_charged, judge

_USUAL_CHARS_PER_TOKEN = 4.0
_MOST_CHARS_PER_TOKEN = 8.0


class Quote(NamedTuple):
    """What a check will take, known before it sends anything."""

    requests: int
    most_requests: int
    """If a best-effort cache misses."""
    likely_usd: float
    """If the rules hold, and before the few tokens of each reply."""
    most_usd: float
    pause_seconds: float


class Check:
    """One run. What it has found and spent so far stays readable if it is stopped."""

    def __init__(self, connection: Connection, overrides: Mapping[str, ModelOverride], wait: bool = False) -> None:
        dialect, name = connection.dialect, connection.model_name
        plain = dialect.text_request(name, "?", 1)
        terms = Terms(host=dialect.host, region=region_at(connection.url))
        self.model = dialect.as_configured(plain, find_model(dialect.model_name(plain), overrides, terms=terms))
        if not dialect.can_cache(plain, self.model):
            raise SettingsError(f"the {dialect.api} API does not reach the cache of {name}: choose another --api")
        if wait and self.model.cache.kind == "automatic":
            raise SettingsError(f"--wait: the cache of {name} is automatic, and has no fixed lifetime to test")
        self.connection, self._wait = connection, wait
        self._writer = RequestWriter(dialect, self.model, name)
        self._sizing, self._sizing_chars = sizing_trial(self._writer)
        self._cache = PrefixCache(self.model.cache)
        self._oversize = 1.0
        self.outcomes: list[Outcome] = []
        self.unpriced_request = False
        """One more request may have been billed, whose usage never came."""
        self.quote = self._quoted()

    @property
    def spent_usd(self) -> float:
        return sum(outcome.usd for outcome in self.outcomes)

    def count(self, verdict: Verdict) -> int:
        return sum(outcome.verdict == verdict for outcome in self.outcomes)

    def run(self, on_trial: Callable[[Trial], None] = lambda trial: None) -> None:
        """Raises `CheckError`."""
        sized = self._exchange(self._sizing, 1)
        self.outcomes.append(sized)
        chars_per_token = self._sizing_chars / sized.reported.prompt if sized.reported else math.inf
        if chars_per_token > _MOST_CHARS_PER_TOKEN:
            raise CheckError("the server counts too few tokens for its usage to be believed.")
        for trial in rule_trials(self._writer, chars_per_token, self._wait):
            on_trial(trial)
            for attempt in range(1, len(trial.requests) + 1):
                time.sleep(trial.pause_seconds)
                try:
                    outcome = self._exchange(trial, attempt)
                except RefusedError as error:
                    of_cache = trial.long or Refusal(None, str(error)).is_about_markers
                    outcome = Outcome(trial.rule, "disagrees" if of_cache else "not tested", str(error).rstrip("."))
                self.outcomes.append(outcome)
                if outcome.verdict != "tried again":
                    break

    def _exchange(self, trial: Trial, attempt: int) -> Outcome:
        if self.spent_usd + trial.most_usd(self.model, self._oversize) > self.quote.most_usd:
            raise CheckError("the requests cost more than expected, and the next could pass the stated limit.")
        request, started = trial.requests[attempt - 1], time.time()
        self.unpriced_request = True
        try:
            response = self.connection.send(request)
        except CheckError as error:
            self.unpriced_request = error.maybe_billed
            raise
        expected = 0 if trial is self._sizing else trial.tokens
        receipt = receipt_for(response, self.connection.dialect, self.model, expected)
        if not (receipt.passes and receipt.passes[0].usage.prompt):
            raise CheckError(f"{self.connection.shown_url} reported no usage, so there is nothing to compare.")
        reported = receipt.passes[0].usage
        if trial.long and receipt.reported_usd is not None:
            reported = as_charged(reported, receipt.reported_usd, self.model.prices)
        self._oversize = max(self._oversize, reported.prompt / trial.tokens)
        predicted = self._predict(self._cache, request, reported.prompt, started)
        has_read = any(one.reported and one.reported.read for one in self.outcomes)
        verdict, note = judge(trial, attempt, predicted, reported, self.model.cache, has_read)
        self.unpriced_request = False
        return Outcome(trial.rule, verdict, note, predicted, reported, invoice_for(receipt, self.model).known_usd)

    def _predict(self, cache: PrefixCache, request: Json, prompt: float, now: float) -> Usage:
        """Scaled to the size of the whole `prompt`, since it is the cache that is tested and not our token count."""
        sent = read_sent(request, self.connection.dialect.api, self.model)
        assert sent is not None  # our requests hold their whole prompt
        return sent.predicted(cache, prompt, now)

    def _quoted(self) -> Quote:
        trials = list(rule_trials(self._writer, _USUAL_CHARS_PER_TOKEN, self._wait))
        cache, now, usage = PrefixCache(self.model.cache), 0.0, Usage(self._sizing_chars / _USUAL_CHARS_PER_TOKEN)
        likely = self.model.prices.cost(usage)
        for trial in trials:
            now += trial.pause_seconds
            likely += self.model.prices.cost(self._predict(cache, trial.requests[0], trial.tokens, now))
        trials.append(self._sizing)
        most = sum(len(trial.requests) * trial.most_usd(self.model) for trial in trials)
        requests = sum(len(trial.requests) for trial in trials)
        return Quote(len(trials), requests, float(likely), math.ceil(most * 100) / 100, now)
