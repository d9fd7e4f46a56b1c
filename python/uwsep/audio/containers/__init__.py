"""Locating the audio in a file. libsndfile trusts declared lengths, and decodes one stream."""
