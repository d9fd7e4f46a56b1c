"""The keys that every recipe has. Each task adds its own `[network]` and `[data]` tables.

Field names and defaults are stored in run fingerprints, so neither may change.
"""

from typing import Any, Literal

from pydantic import Field

from uwsep.models.model_file import Storage
from uwsep.support.toml_files import Section


class TrainingSettings(Section):
    """The `[training]` table. The run ends at `steps` or `max_minutes`, whichever is first."""

    steps: int | None = Field(default=None, ge=1)
    max_minutes: float | None = Field(default=None, gt=0)
    batch_size: int = Field(default=8, ge=1, le=65_536)
    """Examples per step, on each device."""
    optimiser: Literal["adamw", "muon", "sgd"] = "adamw"
    learning_rate: float = Field(default=1e-3, gt=0)
    warm_up: float = Field(default=0.03, ge=0, le=1)
    """The initial fraction of the run, over which the learning rate rises from zero."""
    decay: float = Field(default=0.6, ge=0, le=1)
    """The final fraction of the run, over which the learning rate falls to zero."""
    stages: int = Field(default=1, ge=1, le=10_000)
    """Equal intervals of the run. After each, the learning rate is multiplied by `stage_factor`."""
    stage_factor: float = Field(default=0.1, gt=0, le=1)
    momentum: float = Field(default=0.9, ge=0, lt=1)
    weight_decay: float = Field(default=0.0, ge=0)
    clip_norm: float = Field(default=5.0, ge=0)
    """The maximum gradient norm, or 0 for no clipping."""
    average: float = Field(default=0.0, ge=0, lt=1)
    """The decay of the weights' moving average, which is validated and saved, or 0 for none."""
    validations: int = Field(default=10, ge=1, le=10_000)
    """The number of validations, at equal intervals."""
    storage: Storage = "float32"


class MachineSettings(Section):
    """The `[machine]` table, which may change when a run resumes. None selects automatically."""

    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    devices: int | None = Field(default=None, ge=1, le=1024)
    """The number of GPUs, or CPU processes, for data-parallel training."""
    workers: int | None = Field(default=None, ge=0, le=1024)
    """Loader processes per device. With 0, the training process generates the examples."""
    threads: int | None = Field(default=None, ge=1, le=4096)
    compile: bool = False
    """Whether to use `torch.compile`, which takes minutes to start and needs a C++ compiler."""
    checkpoint_seconds: float = Field(default=60.0, ge=0)


class Recipe(Section):
    """A complete recipe."""

    format_version: Literal[1] = 1
    extends: None = Field(default=None, exclude=True)
    """The parent recipe. `load_recipe` replaces this key with the parent's keys."""
    task: str
    seed: int = Field(default=0, ge=0, lt=2**63)
    start_from: str | None = None
    """A model whose settings and weights initialise the network."""
    network: Any
    training: TrainingSettings = TrainingSettings()
    machine: MachineSettings = MachineSettings()

    def get_resume_settings(self) -> dict[str, Any]:
        """Return the non-default settings that must be unchanged for a run to resume."""
        mutable_keys: Any = {"machine": True, "training": {"steps", "max_minutes", "validations"}}
        settings = self.model_dump(mode="json", exclude=mutable_keys, exclude_defaults=True)
        return {key: value for key, value in settings.items() if value != {}}
