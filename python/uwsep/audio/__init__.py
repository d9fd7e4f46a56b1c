"""Reading, writing, resampling and splitting audio into blocks."""
