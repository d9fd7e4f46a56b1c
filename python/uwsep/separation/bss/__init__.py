"""Blind source separation routines that several methods use."""
