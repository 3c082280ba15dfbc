"""Fitted maps between arrays, and the encoder that probes and AnyCBMs share."""
