"""Launches a cluster on a list of machines, over ssh."""
