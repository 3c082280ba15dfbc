"""Benchmarks and experiments. Run each as `python -m benchmarks.<name>`."""
