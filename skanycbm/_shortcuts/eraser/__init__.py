"""`ConceptEraser`."""
