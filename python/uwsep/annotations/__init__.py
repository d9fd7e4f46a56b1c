"""Raven selection tables: those of users, the events of a separation, and their verdicts."""
