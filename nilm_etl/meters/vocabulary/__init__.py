"""What the words in a header or a label mean."""
