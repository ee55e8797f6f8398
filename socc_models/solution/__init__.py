"""Answers in the user's units: queries, plans and saved solutions."""
