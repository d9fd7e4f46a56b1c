"""Executors, thread limits and cancellation."""
