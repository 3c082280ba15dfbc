"""Plots and HTML reports of finished numbers."""
