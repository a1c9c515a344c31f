import pytest

from cacheplan.errors import SettingsError
from cacheplan.specialists.classify import LocalClassifier, ModelClassifier
from tests.fake_provider import FakeProvider, Reply
from tests.specialists.backends import GPT, run

LABELS = {"billing": "A charge, invoice or refund", "delivery": "A late or lost parcel"}


@pytest.mark.parametrize(
    ("text", "label"), [("Refund my invoice", "billing"), ("The parcel is late", "delivery"), ("Hi", None), ("", None)]
)
def test_the_local_classifier_follows_the_rubric(text, label):
    verdict = LocalClassifier(LABELS).classify(text)
    assert (verdict.label, verdict.error) == (label, "")


@pytest.mark.parametrize("use_async", [False, True])
@pytest.mark.parametrize(
    ("answer", "label", "failed"),
    [
        ('{"billing": 0.9, "delivery": 0.1}', "billing", False),
        ('{"billing": 0.7, "delivery": 0.3}', None, False),
        ('{"billing": 0.9, "delivery": 0.9}', None, False),
        ('{"billing": 90}', None, True),
        ('{"billing": "high"}', None, True),
        ('{"other": 1}', None, True),
        ("billing", None, True),
    ],
)
def test_unsure_and_unavailable_are_different_verdicts(answer, label, failed, use_async):
    provider = FakeProvider(responder=lambda call: Reply(text=answer))
    verdict = run(ModelClassifier(provider.openai(), GPT, LABELS, 0.8), "classify", "Hi", use_async=use_async)
    assert (verdict.label, bool(verdict.error)) == (label, failed)
    assert verdict.cost_usd == pytest.approx(provider.cost_usd)


@pytest.mark.parametrize("arguments", [({"only": "one"},), (["a", "b"],), (LABELS, 80)])
def test_bad_labels_or_thresholds_are_refused(arguments):
    with pytest.raises(SettingsError):
        LocalClassifier(*arguments)


def test_the_middle_of_a_long_text_counts():
    before, after = (" ".join(f"{word}{number}" for number in range(200)) for word in ("alpha", "omega"))
    assert LocalClassifier(LABELS).classify(f"{before} I want a refund {after}").label == "billing"
