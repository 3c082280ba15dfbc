"""`label_concepts`: concept tables from phrases, by a model that judges each input."""
