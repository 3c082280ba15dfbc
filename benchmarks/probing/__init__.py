"""Probing: whether the studies are calibrated, a worked study, and where `locate` points."""
