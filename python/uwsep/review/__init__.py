"""Reviewing events in a browser: the session, its spectrograms and audio, and the server."""
