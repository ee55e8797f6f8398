"""The slides' five steps, one a file."""
