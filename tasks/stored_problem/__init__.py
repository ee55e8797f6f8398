"""A Python problem as data: its numbers and what its functions compute, without the program that built it."""
