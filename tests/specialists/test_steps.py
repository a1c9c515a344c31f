import asyncio
import threading

import pytest

from cacheplan.specialists.steps import Call, adrive, drive

both_drivers = pytest.mark.parametrize("driver", [drive, lambda steps: asyncio.run(adrive(steps))])


def once(*call):
    return (yield Call(*call))


async def doubled(number):
    return 2 * number


@both_drivers
@pytest.mark.parametrize("function", [lambda number: 2 * number, doubled, lambda number: doubled(number)])
def test_either_driver_runs_either_kind_of_function(driver, function):
    assert driver(once(function, 21)) == 42


def test_the_sync_driver_works_inside_a_running_loop():
    async def application():
        return drive(once(doubled, 21))

    assert asyncio.run(application()) == 42


@both_drivers
def test_a_call_that_hangs_is_given_up(driver):
    released = threading.Event()
    for hang in (released.wait, asyncio.sleep):
        with pytest.raises(TimeoutError):
            driver(once(hang, 600, 0.01))
    released.set()
