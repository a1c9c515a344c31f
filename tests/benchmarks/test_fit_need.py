import numpy as np

from benchmarks import fit_need
from cacheplan.cost_models.need import shipped_need_model
from tests.simulations.replay.test_misses import agent_that_edits_its_first_read


def test_only_the_passage_that_a_later_edit_replaces_is_labelled_and_the_shipped_model_fits_the_features():
    table = fit_need.examples(agent_that_edits_its_first_read(True))
    features, labels = table[:, : -fit_need.LABELS - 1], table[:, -fit_need.LABELS - 1 : -1]
    assert labels[:, 0].sum() == 4  # both edits lie ahead of both stops
    assert not fit_need.examples(agent_that_edits_its_first_read(False))[:, -fit_need.LABELS - 1 : -1].any()
    assert shipped_need_model().chances(features).shape == labels.shape


def test_the_fit_finds_the_chances_that_made_the_labels(monkeypatch):
    monkeypatch.setattr(fit_need, "STEPS", 400)
    rng = np.random.default_rng(0)
    features = rng.normal(5, 2, (20_000, 3))
    chances = np.where(features[:, [0]] > 5, 0.4, 0.02).repeat(fit_need.LABELS, axis=1)
    table = np.column_stack([features, rng.random(chances.shape) < chances, np.ones(len(features))])
    assert np.abs(fit_need.fit([table]).chances(features) - chances).mean() < 0.05
