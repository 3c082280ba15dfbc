"""Concepts without labels: a `labeler` clusters the embeddings, and each cluster is a concept.

python examples/concepts_without_labels.py
"""

from sklearn.cluster import KMeans

from skanycbm import AnyCBMClassifier, LayerStack
from skanycbm.datasets import load_even_odd

data = load_even_odd()
# The same layers without the concept table, as if nobody had labelled them.
unlabelled = LayerStack({name: data.train[name] for name in data.train.names})

clusters = KMeans(16, n_init=3)
model = AnyCBMClassifier(
    data.head, classes=data.classes, layer="hidden1", labeler=clusters, random_state=0
).fit(unlabelled)
print(f"Agreement with the black box on new images: {model.score(data.test):.1%}\n")

# A cluster means nothing until someone looks inside it. The true digits stand in for that look.
reading = model.explain(data.test).assign(digit=data.test.concepts["digit"])
summary = reading.groupby("value").agg(
    images=("row", "size"), commonest_digit=("digit", lambda digits: digits.mode()[0])
)
summary["head_says"] = [model.intervene(data.test[:1], {"cluster": s})[0] for s in summary.index]
print(summary.rename_axis("cluster").sort_values("commonest_digit"))
