"""One meter: its rows, its patterns period by period, its lasting steps, and its saved state."""
