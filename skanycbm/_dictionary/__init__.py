"""The engine of `ConceptDictionary`: directions, their names and their gallery."""
