"""Batch separation: planning, the job for each recording, and its output files."""
