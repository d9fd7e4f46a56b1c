"""Synthetic source generators: `f(rng, samples, sample_rate, **parameters) -> (samples,)`.

Each generator is named after its scenario `kind`.
"""
