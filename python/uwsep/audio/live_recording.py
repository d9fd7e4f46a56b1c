"""A recording that arrives as blocks, and can be read only once."""

import sys
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from uwsep.audio.recording import Recording
from uwsep.support.checks import validate_array, validate_samples
from uwsep.support.errors import InputError


class LiveRecording(Recording):
    """Blocks of `(channels, samples)` or `(samples,)`, of any lengths.

    `frame_count` is `sys.maxsize` until the blocks end. An invalid block, or an exception from
    `blocks`, also ends the recording, so that the samples before it are still processed. The
    caller must then call `raise_deferred_error`.
    """

    is_live = True

    def __init__(
        self,
        name: str,
        blocks: Iterable[ArrayLike],
        sample_rate: float,
        channel_count: int,
        dtype: DTypeLike,
    ) -> None:
        super().__init__(name, sample_rate, channel_count, sys.maxsize, dtype)
        self._blocks, self._received_frame_count = blocks, 0
        self._deferred_error: BaseException | None = None

    def iterate_blocks(self, length: int) -> Iterator[np.ndarray]:
        """Yield the samples as they arrive, in blocks of at most `length` frames."""
        try:
            for block in self._blocks:
                if (array := validate_array(block, f"a block of {self.name}")).size:
                    yield from self._split_block(array, length)
        except (Exception, KeyboardInterrupt) as error:
            self._deferred_error = error
        self.frame_count = self._received_frame_count

    def raise_deferred_error(self) -> None:
        """Raise the exception that ended the recording, if there is one."""
        if self._deferred_error is not None:
            raise self._deferred_error

    def _split_block(self, block: np.ndarray, length: int) -> Iterator[np.ndarray]:
        if block.ndim == 0 or np.atleast_2d(block).shape[:-1] != (self.channel_count,):
            raise InputError(
                f"the block at {self._format_position()} of {self.name} has shape {block.shape}, "
                f"but must have shape ({self.channel_count}, samples), as the first block has"
            )
        for start in range(0, block.shape[-1], length):
            samples = validate_samples(np.atleast_2d(block)[:, start : start + length], self.name)
            samples = samples.astype(self.dtype, order="C")  # a copy: producers reuse buffers
            is_finite = np.isfinite(samples).all(axis=0)
            if finite_count := len(is_finite) if is_finite.all() else int(is_finite.argmin()):
                self._received_frame_count += finite_count
                yield samples[:, :finite_count]
            if finite_count < len(is_finite):
                raise InputError(
                    f"{self.name} contains NaN or infinite samples, first at "
                    f"{self._format_position()}"
                )

    def _format_position(self) -> str:
        return f"{self._received_frame_count / self.sample_rate:.3f} s"

    def _read_samples(self, start: int, stop: int) -> np.ndarray:
        raise InputError(f"{self.name} is live, so it has no random access: save it as a file")
