"""What the commands under `cluster` do."""
