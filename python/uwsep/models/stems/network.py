"""The network that estimates a mask for each named stem: a U-Net with an attention bottleneck.

The attribute names of the modules are tensor keys in model files, and their order indexes the
optimiser state in checkpoints, so neither may change.
"""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from uwsep.models.network import Network
from uwsep.models.stems.cells import FrequencyCells
from uwsep.models.stems.detector import Detector
from uwsep.models.stems.features import BASE_PLANE_COUNT, DETECTOR_SPANS, compute_features
from uwsep.models.stems.settings import HEAD_WIDTH, PATCH_SIZE, StemSettings

_ACTIVITY_PRIOR_LOGIT = -6.0  # of one patch, so that an untrained event head reports few events
_OUTPUTS_PER_STEM = 5  # a logit for each of a patch's four cells, and a slope on their prominence


class Encoding(NamedTuple):
    """The hidden states of a batch, with channels last."""

    states: Tensor
    """One for each patch of 2 × 2 cells."""
    coarse_states: Tensor
    """One for each patch of 4 × 4 cells."""
    prominence: Tensor
    """`(batch, frames, cells)`: each cell's compressed level above its noise floor."""


class ResidualBlock(nn.Module):
    """A 3 × 3 convolution (`spread`) and a 1 × 1 convolution (`mix`), with a skip connection.

    `context` adds a function of the time average, which resolves steady lines in noise and keeps
    the masks of the background stems steady.
    """

    def __init__(self, width: int, has_context: bool) -> None:
        super().__init__()
        self.spread = nn.Conv2d(width, width, 3, padding=1)
        self.mix = nn.Conv2d(width, width, 1, bias=False)
        nn.init.zeros_(self.mix.weight)
        self.context = None
        if has_context:
            output_layer = nn.Conv2d(width, width, 1, bias=False)
            nn.init.zeros_(output_layer.weight)
            input_layer = nn.Conv2d(width, width, (1, 5), padding=(0, 2))
            self.context = nn.Sequential(input_layer, nn.ReLU(), output_layer)

    def forward(self, feature_maps: Tensor) -> Tensor:
        hidden = self.spread(feature_maps).relu_()
        update = self.mix(hidden)
        if self.context is not None:
            time_average = hidden.permute(0, 2, 3, 1).mean(dim=1, keepdim=True)
            update += self.context(time_average.permute(0, 3, 1, 2))
        return update.add_(feature_maps)


class AttentionBlock(nn.Module):
    """Self-attention over all patches, then a feed-forward layer (`expand`, `contract`).

    A depthwise convolution (`nearby`) supplies the positional encoding. `project` computes the
    queries, keys and values, and `merge` is the output projection.
    """

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.drop = nn.Dropout(dropout)
        self.nearby = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.project = nn.Linear(width, 3 * width)
        self.merge = nn.Linear(width, width)
        self.expand = nn.Linear(width, 2 * width)
        self.contract = nn.Linear(2 * width, width)
        for output_layer in (self.merge, self.contract):
            nn.init.zeros_(output_layer.weight)

    def forward(self, feature_maps: Tensor) -> Tensor:
        grid = (feature_maps + self.nearby(feature_maps)).permute(0, 2, 3, 1)
        tokens = grid.flatten(1, 2)
        heads = self.project(self.norms[0](tokens)).unflatten(-1, (3, -1, HEAD_WIDTH))
        queries, keys, values = heads.permute(2, 0, 3, 1, 4)
        if self.training and tokens.is_cpu:  # The explicit form trains three times faster there.
            attended = ((queries * HEAD_WIDTH**-0.5) @ keys.mT).softmax(dim=-1) @ values
        else:
            attended = functional.scaled_dot_product_attention(queries, keys, values)
        tokens = tokens + self.drop(self.merge(attended.transpose(1, 2).flatten(2)))
        tokens = tokens + self.drop(self.contract(self.expand(self.norms[1](tokens)).relu_()))
        return tokens.reshape(grid.shape).permute(0, 3, 1, 2)


class StemNetwork(Network):
    """Maps the power in each cell to a mask for each stem, and to an embedding.

    Convolutions share their weights across frequency, so that a call type that is learned at one
    frequency generalises to others.

    Attributes:
        entry: The input convolution, which turns each 2 × 2 cells into one patch.
        places: The learned frequency encoding of each U-Net level.
        waist: The attention blocks of the bottleneck.
        shares: The mask head.
        embedding: The embedding head, for deep clustering.
        event_head: The activity logit of each stem in each patch, or None.
    """

    Settings = StemSettings
    method = "stems"
    has_learned_weights = False
    settings: StemSettings

    def __init__(self, settings: StemSettings) -> None:
        super().__init__(settings)
        self.cells = FrequencyCells(settings.cells, settings.n_fft, settings.sample_rate)
        self.transform = self.cells.create_fast_transform(settings.sample_rate)
        self.context_frames, self.band_edges = settings.context_frames, self.cells.edges
        widths = settings.widths
        plane_count = BASE_PLANE_COUNT + settings.energy_detectors * len(DETECTOR_SPANS)
        self.entry = nn.Conv2d(plane_count, widths[0], 4, stride=2, padding=1)
        self.places = nn.ParameterList(
            0.02 * torch.randn(width * (settings.cells >> level))
            for level, width in enumerate(widths, 1)
        )
        self.encoders = nn.ModuleList(
            ResidualBlock(width, settings.temporal_context) for width in widths[:-1]
        )
        self.downs = nn.ModuleList(
            nn.Conv2d(width, next_width, 2, stride=2) for width, next_width in pairwise(widths)
        )
        self.waist = nn.Sequential(
            *(
                AttentionBlock(widths[-1], settings.dropout)
                for _ in range(settings.attention_blocks)
            )
        )
        self.ups = nn.ModuleList(
            nn.Linear(next_width, 4 * width) for width, next_width in pairwise(widths)
        )
        self.decoders = nn.ModuleList(
            ResidualBlock(width, settings.temporal_context) for width in widths[:-1]
        )
        self.shares = nn.Linear(widths[0], _OUTPUTS_PER_STEM * len(settings.stems))
        self.embedding = nn.Linear(widths[0], settings.dimensions)
        nn.init.zeros_(self.shares.weight)
        self.event_head = None
        if settings.event_head:
            self.event_head = nn.Sequential(
                nn.Linear(widths[1], HEAD_WIDTH),
                nn.ReLU(),
                nn.Linear(HEAD_WIDTH, len(settings.stems)),
            )
        self.detectors = nn.ModuleList(map(Detector, settings.detectors))

    def get_detectors(self) -> list[Detector]:
        """Return the detectors of an adapted model, oldest first."""
        return [module for module in self.detectors if isinstance(module, Detector)]

    def forward(self, power: Tensor) -> Tensor:
        """Map `(batch, frames, cells)` to masks `(batch, stems, frames, cells)` that sum to 1."""
        return self.compute_logits(self.encode(power)).softmax(dim=1)

    def encode(self, power: Tensor, first_cell: int = 0) -> Encoding:
        """Encode `power`, which holds a multiple of `PATCH_SIZE` cells from `first_cell` up."""
        planes = compute_features(
            power.float(),
            energy_detectors=self.settings.energy_detectors,
            quantile_floor=self.settings.quantile_floor,
        )
        padding = 0, 0, 0, 0, 0, -power.shape[1] % PATCH_SIZE
        inputs = functional.pad(torch.stack(planes, -1), padding).permute(0, 3, 1, 2)
        return self.encode_features(inputs, planes[0], first_cell)

    def encode_features(self, inputs: Tensor, prominence: Tensor, first_cell: int) -> Encoding:
        """Encode `(batch, planes, frames, cells)`. `export.py` traces this for the CPU."""
        feature_maps = self._add_frequency_encoding(self.entry(inputs), 0, first_cell)
        skips = []
        for level, (encoder, down) in enumerate(zip(self.encoders, self.downs, strict=True), 1):
            skips.append(encoder(feature_maps))
            feature_maps = self._add_frequency_encoding(down(skips[-1]), level, first_cell)
        states = [self.waist(feature_maps).permute(0, 2, 3, 1)]
        for up, decoder in zip(self.ups[::-1], self.decoders[::-1], strict=True):
            states.append(decoder(_add_patches(skips.pop(), up(states[-1]))).permute(0, 2, 3, 1))
        return Encoding(states[-1], states[-2], prominence)

    def compute_activity_logits(self, encoding: Encoding) -> Tensor | None:
        """Return `(batch, stems, frames / EVENT_FRAME_STRIDE)`, or None without an event head."""
        if self.event_head is None:
            return None
        patch_logits = self.event_head(encoding.coarse_states).float() + _ACTIVITY_PRIOR_LOGIT
        return patch_logits.logsumexp(dim=2).mT

    def compute_logits(self, encoding: Encoding) -> Tensor:
        """Return mask logits `(batch, stems, frames, cells)`."""
        states, _, prominence = encoding
        batch_size, frame_count, _ = prominence.shape
        outputs = self.shares.weight @ states.flatten(1, 2).mT + self.shares.bias[:, None]
        outputs = outputs.float().view(batch_size, -1, _OUTPUTS_PER_STEM, *states.shape[1:3])
        padded = functional.pad(prominence, (0, 0, 0, 2 * states.shape[1] - frame_count))
        offsets, slope = outputs.split([4, 1], dim=2)
        logits = torch.addcmul(
            offsets, slope, functional.pixel_unshuffle(padded[:, None], 2)[:, None]
        )
        return functional.pixel_shuffle(logits, 2)[:, :, 0, :frame_count]

    def embed(self, power: Tensor, frames: Tensor) -> Tensor:
        """See `Embedder.embed`. The masks are appended, since they resolve a patch's cells."""
        cell_of_bin = torch.as_tensor(self.cells.cell_of_bin, device=power.device)
        cell_power = power.new_zeros(*power.shape[:2], self.cells.cell_count)
        encoding = self.encode(cell_power.index_add_(2, cell_of_bin, power))
        states = encoding.states[:, frames // 2]
        patch_embeddings = functional.normalize(self.embedding(states), dim=-1)
        logits = self.compute_logits(encoding)[:, :, frames]
        masks = logits.softmax(dim=1).permute(0, 2, 3, 1)
        return torch.cat([patch_embeddings.repeat_interleave(2, dim=2), masks], dim=-1)

    def inherit(self, parent: Network) -> None:
        """Copy the weights of `parent`, including its outputs for each stem of the same name."""
        outputs = {
            name: tensor.clone()
            for name, tensor in self.state_dict().items()
            if name.startswith(("shares.", "event_head.2."))
        }
        super().inherit(parent)
        parent_state, parent_stems = parent.state_dict(), parent.settings.stems
        for name in outputs.keys() & parent_state.keys():
            parent_rows = parent_state[name].unflatten(0, (len(parent_stems), -1))
            rows = outputs[name].unflatten(0, (len(self.settings.stems), -1))
            for index, stem in enumerate(self.settings.stems):
                if stem in parent_stems and parent_rows.shape[1:] == rows.shape[1:]:
                    rows[index] = parent_rows[parent_stems.index(stem)]
        self.load_state_dict(outputs, strict=False)
        # Input planes that the parent lacks start with zero weights, so its output is unchanged.
        parent_weights, weights = parent_state["entry.weight"], self.entry.weight.detach()
        if len(parent_weights) == len(weights):
            weights.zero_()[:, : parent_weights.shape[1]] = parent_weights[:, : weights.shape[1]]

    def copy_stem_outputs(self, source_stem: str, target_stem: str) -> None:
        """Overwrite the output weights of `target_stem` with those of `source_stem`."""
        stems = self.settings.stems
        for name, tensor in self.state_dict().items():
            if name.startswith(("shares.", "event_head.2.")):
                rows = tensor.unflatten(0, (len(stems), -1))
                rows[stems.index(target_stem)] = rows[stems.index(source_stem)]

    def _add_frequency_encoding(self, feature_maps: Tensor, level: int, first_cell: int) -> Tensor:
        _, width, _, column_count = feature_maps.shape
        encoding = (
            self.places[level].view(-1, width).narrow(0, first_cell >> level + 1, column_count)
        )
        return feature_maps.add_(encoding.mT[:, None].to(feature_maps.dtype))


def _add_patches(feature_maps: Tensor, patches: Tensor) -> Tensor:
    """Add `patches`, `(batch, rows, columns, 4 * width)`, to maps of twice the resolution."""
    batch_size, row_count, column_count, _ = patches.shape
    grid = feature_maps.permute(0, 2, 3, 1)
    upsampled = patches.view(batch_size, row_count, column_count, 2, -1).transpose(2, 3)
    return (grid.reshape(upsampled.shape) + upsampled).reshape(grid.shape).permute(0, 3, 1, 2)
