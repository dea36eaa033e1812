"""Calls to the head of a cluster from any machine that has its token. No Ray."""
