"""What is remembered of one request's messages never changes how the next is read."""

from random import Random

import pytest

from benchmarks.messages import MODELS
from benchmarks.speed.conversations import requests
from cacheplan import Planner
from cacheplan.integrations.pipeline.recall.history import CallersHistory
from cacheplan.providers.apis import dialect_for
from tests.messages import user


@pytest.mark.parametrize("api", MODELS)
def test_a_history_that_grows_shrinks_and_changes_gets_the_keys_of_a_first_reading(api):
    dialect, kept, random = dialect_for(api), Planner().kept_rounds, Random(0)
    [whole] = requests(api, "tiny", 800, 1)
    for number in range(40):
        messages = whole[dialect.history_key][: random.randrange(6, 40)]
        if number % 3 == 0:
            messages[random.randrange(5, len(messages))] = random.choice(
                [user("No."), {"role": "assistant", "content": "So."}]
            )
        request = whole | {dialect.history_key: messages}
        again, first = (CallersHistory(dialect, request, one, "") for one in (kept, Planner().kept_rounds))
        assert again.keys == first.keys and again.key([]) == first.key([])
