"""Logistic and ridge regression of many concepts at once, with the choice of C."""
