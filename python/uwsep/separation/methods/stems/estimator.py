"""Running the stem network on cell powers."""

import threading
from collections import defaultdict
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np
lazy import torch

from uwsep.models.devices import is_cpu_device, move_to_device
from uwsep.models.stems.model import StemModel
from uwsep.models.stems.settings import EVENT_FRAME_STRIDE
from uwsep.support.errors import InputError


class MaskEstimate(NamedTuple):
    """The network's outputs for one input."""

    masks: np.ndarray
    """`(stems, frames, cells)`, which sum to 1 over the stems."""
    activity: np.ndarray | None
    """`(stems, frames)`: the event head's logits, if the network has one."""


class MaskEstimator:
    """Runs `model` for any number of threads. On a GPU, waiting inputs run as one batch."""

    def __init__(self, model: StemModel, device: str) -> None:
        self.model = model
        if is_cpu_device(device):
            self._compiled_network, self._gpu_network = model.compiled_network, None
        else:
            self._gpu_network = move_to_device(model.network, device)
        self._device_lock = threading.Lock()
        self._requests: list[tuple[np.ndarray, int, Future[MaskEstimate]]] = []

    def estimate_masks(self, power: np.ndarray, first_cell: int = 0) -> MaskEstimate:
        """Return the outputs for `power`, `(frames, cells)`, whose cells start at `first_cell`."""
        if self._gpu_network is None:
            return _create_estimate(*self._compiled_network.compute_outputs(power, first_cell))
        future: Future[MaskEstimate] = Future()
        self._requests.append((power, first_cell, future))
        with self._device_lock:
            if not future.done():
                self._run_requests()
        return future.result()

    def _run_requests(self) -> None:
        batches = defaultdict(list)
        while self._requests:
            power, first_cell, future = self._requests.pop()
            batches[power.shape, first_cell].append((power, future))
        for (_, first_cell), requests in batches.items():
            powers, futures = zip(*requests, strict=True)
            try:
                estimates = self._run_batch(np.stack(powers), first_cell)
            except BaseException as error:  # Each waiting thread raises it.
                for future in futures:
                    future.set_exception(error)
            else:
                for future, estimate in zip(futures, estimates, strict=True):
                    future.set_result(estimate)

    def _run_batch(self, power: np.ndarray, first_cell: int) -> list[MaskEstimate]:
        network = self._gpu_network
        assert network is not None
        with torch.inference_mode():
            inputs = torch.from_numpy(power).to(network.device, torch.float32)
            encoding = network.encode(inputs, first_cell)
            logits = network.compute_activity_logits(encoding)
            masks = network.compute_logits(encoding).softmax(dim=1).cpu().numpy()
        batch_logits = [None] * len(masks) if logits is None else logits.cpu().numpy()
        return list(map(_create_estimate, masks, batch_logits, strict=True))


def _create_estimate(masks: np.ndarray, logits: np.ndarray | None) -> MaskEstimate:
    if not np.isfinite(masks).all():
        raise InputError(
            "the stem network returned non-finite masks: the model's weights are invalid, so "
            "use another model"
        )
    if logits is None:
        return MaskEstimate(masks, None)
    return MaskEstimate(masks, logits.repeat(EVENT_FRAME_STRIDE, axis=-1)[:, : masks.shape[1]])
