"""The FastAPI application: a module of routes for each subject, and what they share."""
