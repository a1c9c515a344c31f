from cacheplan.integrations.visibility.totals import Totals


def test_a_saving_is_told_in_one_line():
    totals = Totals(calls=3, measured_calls=3, calls_usd=0.25, specialists_usd=0.05, plain_caching_usd=1.0)
    assert (
        str(totals)
        == "Planned calls: 3, with $0.3000 spent, about $0.7000 less than with the provider's automatic caching"
    )


def test_a_loss_and_what_is_not_counted_are_told_too():
    line = str(Totals(calls=5, measured_calls=2, unplanned_calls=3, calls_usd=0.5, plain_caching_usd=0.4))
    assert "about $0.1000 more than" in line and line.endswith(". Unplanned calls, which are not counted: 3")


def test_an_observed_saving_is_called_simulated():
    totals = Totals(observe_only_calls=2, observe_only_usd=1.0, observe_only_plain_caching_usd=0.8, simulated_usd=0.5)
    assert str(totals) == "Observed calls: 2, with $1.0000 spent, and planning would have saved $0.3000 (simulated)"
