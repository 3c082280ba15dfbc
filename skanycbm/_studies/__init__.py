"""Probing studies, intervention curves and audits."""
