"""The endpoints, what they take and give, and their OpenAPI description."""
