"""Learning a batch at a time, and following each cluster from one batch to the next."""
