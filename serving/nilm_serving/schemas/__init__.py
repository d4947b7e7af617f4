"""What the endpoints take and give. Requests are checked against these, and OpenAPI is written from them."""
