"""The engine of an AnyCBM. Estimators and studies are its clients."""
