"""A meter's numbers in time: clock changes, intervals and registers."""
