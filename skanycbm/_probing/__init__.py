"""Reading given concepts from a layer: the probe, and the studies that use one."""
