"""Speed beside the peers, as ratios. Run it with `python -m benchmarks.speed`."""
