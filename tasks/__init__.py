"""One Prefect task a stage, and the stores that they use."""
