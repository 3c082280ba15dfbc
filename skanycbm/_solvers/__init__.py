"""Array maths: batched solvers and metrics."""
