"""Separation by direction of arrival."""
