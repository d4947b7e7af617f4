"""From a file's cells to each meter's readings."""
