"""The policy and the critic, the units that they work in, and their files."""
