"""From a source's recordings to the lake's parts."""
