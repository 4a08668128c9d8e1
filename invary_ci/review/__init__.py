"""A change against its base: baselines, weakened suites and acceptance. It knows no forge."""
