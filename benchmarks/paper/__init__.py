"""The paper's experiments, and `embed`, which makes the embeddings that most benchmarks read."""
