"""`audit`: does a concept bottleneck deserve trust?"""
