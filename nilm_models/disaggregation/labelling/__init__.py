"""From users' labels to a site's answers (`nilm questions`, `label`) or to a model (`nilm learn`)."""
