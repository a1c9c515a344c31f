"""Log readers, replay, baselines, tuning and reports."""
