"""What can be scored on a trial: a model, a built-in method, a function or a module."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from uwsep.datasets.mixtures import Trial
from uwsep.separation.in_memory import separate
from uwsep.separation.method_selection import is_custom_method, load_method
from uwsep.separation.result import Separation
from uwsep.separation.table import CUSTOM_METHOD, METHODS, SHIPPED_MODEL
from uwsep.support.errors import InputError
from uwsep.support.toml_files import check_choice
lazy from uwsep.models.model_file import resolve_network  # loads PyTorch

_MASKING_METHODS = ("stems", "deep-clustering")
_FIXED_SOURCE_METHODS = ("stems", "waveform", CUSTOM_METHOD)


class Candidate:
    """A method with its model and its `options`, which are those of `separate`.

    Attributes:
        option_names: The options that the method takes.
        sample_rate: The model's sample rate, if it has one.
        training_kinds: The model's stems, or else the kinds of source in its training recipe.
    """

    def __init__(self, model: Any, options: Mapping[str, Any]) -> None:
        self.options = {name: value for name, value in options.items() if value is not None}
        method = self.options.pop("method", "auto")
        if model is None and callable(method):
            model, method = method, "auto"
        if isinstance(model, str) and model in METHODS and model != SHIPPED_MODEL:
            if method not in ("auto", model):
                raise InputError(f"{model!r} is a method, so omit method={method!r}")
            model, method = None, model
        check_choice(method, ("auto", *METHODS), "method")
        self.training_kinds: Sequence[str] = ()
        if is_custom_method(model):
            self._method = CUSTOM_METHOD
        elif model is None and method == "auto":
            raise InputError("model is None: pass a model, a method's name or a function")
        elif model is not None or (model := load_method(method).DEFAULT_MODEL):
            model = resolve_network(model)
            self._method = model.method if method == "auto" else method
            recipe_kinds = model.provenance.get("recipe", {}).get("data", {}).get("kinds", ())
            self.training_kinds = getattr(model.settings, "stems", recipe_kinds)
        else:
            self._method = method
        self.options |= {"model": model, "method": method}
        self.sample_rate: float | None = getattr(model, "sample_rate", None)
        self.option_names = set(get_option_names(self._method))

    def separate_trial(self, trial: Trial) -> Separation:
        """Separate the mixture. A method of unlabelled sources is given their number."""
        options, mixture = dict(self.options), trial.mixture
        if "n_sources" in self.option_names and self._method not in _FIXED_SOURCE_METHODS:
            options.setdefault("n_sources", len(trial.sources))
        if self._method in _MASKING_METHODS:
            options["keep_masks"], mixture = True, mixture[0]
        return separate(mixture, trial.sample_rate, **options)


def get_option_names(method: str) -> list[str]:
    """Return the options of the method named `method`."""
    return list(inspect.signature(load_method(method).create_separator).parameters)[1:]
