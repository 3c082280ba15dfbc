"""`probe_layers`: which concepts does each layer encode?"""
