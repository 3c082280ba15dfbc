"""What the estimators share: their base, their parameters, the encoder and fitted maps."""
