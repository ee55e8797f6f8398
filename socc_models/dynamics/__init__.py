"""The controlled system: its law of motion, its payoffs, the noise that drives it, and the one rollout."""
