"""Judges one sensor's day from its measurements, and from what is remembered of the day before."""
