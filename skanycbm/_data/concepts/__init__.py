"""Concepts: their kinds, the tables that label them, and corrections to them."""
