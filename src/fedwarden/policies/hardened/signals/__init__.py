"""The signals: each file holds one's statistic, state, thresholds and explanation."""
