"""Looking after a lake: checking, mending, merging, copying, and removing on purpose."""
