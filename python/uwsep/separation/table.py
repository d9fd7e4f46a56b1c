"""The registry of methods. It imports none of them, since some load PyTorch."""

METHODS = {
    "stems": "stems.method",
    "spatial": "spatial.method",
    "deep-clustering": "deep_clustering.method",
    "beamform": "beamform.method",
    "auxiva": "auxiva",
    "ilrma": "ilrma",
    "fastica": "fastica",
    "post-nonlinear": "post_nonlinear.method",
    "waveform": "waveform",
}
"""Each method's module in `uwsep.separation.methods`, which implements `SeparationMethod`."""

CUSTOM_METHOD = "custom"
"""The name under which a function or a module of the caller's runs."""

SHIPPED_MODEL = "stems"
"""The name of the model in the package."""
