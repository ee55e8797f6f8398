"""What the user states: the problem, its sets and its limit, each with the behaviour that a solver needs."""
