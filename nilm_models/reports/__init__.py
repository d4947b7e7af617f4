"""What every report shares: the page frame, the charts, and how numbers are worded."""
