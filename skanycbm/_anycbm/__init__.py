"""The paper's method: a frozen model as a concept bottleneck, and the studies of one."""
