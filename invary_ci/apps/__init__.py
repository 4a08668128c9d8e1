"""The user's application or tests, in processes of their own."""
