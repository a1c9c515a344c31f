import pytest

from cacheplan.providers.blocks import Kind
from cacheplan.specialists.classify import ModelClassifier
from cacheplan.specialists.monitor import MONITOR_LABELS, Monitor
from tests.fake_provider import FakeProvider, Reply
from tests.specialists.backends import GPT, block, exchange, run

TEST = ("pytest invoice", "1 failed")


def history(steps):
    request = block(Kind.USER, "Please fix the rounding of invoice totals in the billing module")
    return [request, *(one for number, step in enumerate(steps) for one in exchange(number, *step))]


def reading(count):
    return [(f"cat invoice_{number}.py", "code") for number in range(count)]


def with_model(**options):
    provider = FakeProvider(responder=lambda call: Reply(text='{"drift": 0.9}'))
    return Monitor(ModelClassifier(provider.openai(), GPT, MONITOR_LABELS), **options), provider


@pytest.mark.parametrize(
    ("steps", "label"),
    [
        ([], None),
        (reading(30), "progress"),
        ([TEST] * 2, "progress"),
        ([*reading(30), TEST, TEST, TEST], "loop"),
        ([TEST, ("cat a.py", "code")] * 3, "loop"),
        ([step for number in range(5) for step in ((f"edit {number}", "ok"), TEST)], "progress"),
        ([("poll invoice", f"{number}% done") for number in range(9)], "progress"),
        ([*reading(30), *((f"convert logo_{number}.png", "ok") for number in range(25))], "drift"),
    ],
)
def test_local_rules(steps, label):
    assert Monitor().check(history(steps)).label == label


def test_a_step_repeated_at_the_users_request_is_no_loop():
    blocks = history([])
    for number in range(4):
        blocks += [block(Kind.ASSISTANT, "It fails"), block(Kind.USER, "Again"), *exchange(number, *TEST)]
    assert Monitor().check(blocks).label == "progress"


@pytest.mark.parametrize("use_async", [False, True])
@pytest.mark.parametrize("async_callback", [False, True])
def test_the_callback_hears_only_changes(use_async, async_callback):
    heard = []

    async def hear(verdict):
        heard.append(verdict)

    monitor, label = Monitor(on_change=hear if async_callback else heard.append), None
    for steps in (reading(2), [TEST] * 3, [TEST] * 4, reading(2)):
        label = run(monitor, "check", history(steps), label, use_async=use_async).label
    assert [verdict.label for verdict in heard] == ["loop", "progress"]


def test_a_failing_callback_does_not_lose_the_verdict():
    verdict = Monitor(on_change=lambda verdict: 1 / 0).check(history([TEST] * 3))
    assert (verdict.label, verdict.error) == ("loop", "ZeroDivisionError")


def test_one_call_in_every_is_checked():
    monitor = Monitor(every=3)
    assert [turns for turns in range(1, 10) if monitor.check(history(reading(turns))).label] == [3, 6, 9]


@pytest.mark.parametrize("use_async", [False, True])
def test_a_model_sees_only_the_opening_request_and_the_latest_turns(use_async):
    monitor, provider = with_model()
    verdict = run(monitor, "check", history([*reading(500), ("cat big", "x" * 10**6)]), use_async=use_async)
    prompt = provider.log[0].body["messages"][0]["content"]
    assert "rounding" in prompt and "invoice_499" in prompt and "invoice_400" not in prompt and len(prompt) < 5000
    assert (verdict.label, verdict.cost_usd) == ("drift", pytest.approx(provider.cost_usd))


def test_the_pause_doubles_after_each_failure():
    monitor, provider = with_model(clock=lambda: times[-1])
    provider.script(status=500, times=2)
    times, seen = [], []
    for now in (0, 29, 31, 90, 92):
        times.append(now)
        seen.append((monitor.check(history(reading(2))).label, len(provider.log)))
    assert seen == [(None, 1), (None, 1), (None, 2), (None, 2), ("drift", 3)]
