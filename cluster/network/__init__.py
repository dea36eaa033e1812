"""The connections over which a job's processes talk. No Ray."""
