"""`ConceptDictionary`: concepts found in a layer, their names and their gallery."""
