"""`nilm learn`: from users' labels for events to a model."""
