"""Time and memory of fits and studies.

``python -m benchmarks.speed`` races the peers, `regressions` races an earlier commit, and `scale`
lets the sizes grow.
"""
