"""From a meter's readings to its loads, each counted once."""
