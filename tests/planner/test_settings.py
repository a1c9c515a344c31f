import pytest

from cacheplan import Planner
from cacheplan.errors import SettingsError


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss": "mild"}, "^settings: loss: Input should be 'none', 'standard' or 'harsh'"),
        ({"keep_token": 1}, "^settings: keep_token: Extra inputs"),
        ({"models": {"mine": {"window": 0}}}, "^settings: models.mine.window: "),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(SettingsError, match=message):
        Planner(settings=settings)
