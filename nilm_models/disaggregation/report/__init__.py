"""The page that shows a disaggregation of a source."""
