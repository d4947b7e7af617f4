"""A stream that is written down between chunks, in a text of bounded size."""
