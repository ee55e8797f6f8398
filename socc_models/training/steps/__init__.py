"""Pham's five steps, one a file."""
