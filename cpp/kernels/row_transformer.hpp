#pragma once

#include <memory>
#include <optional>

#include "kernels/frames.hpp"
#include "kernels/single_signal_fft.hpp"
#include "support/tiles.hpp"

namespace uwsep {

/// Transforms frames to and from rows of contiguous bins, with the fastest FFT for their size. Use
/// one instance per thread.
template <class T>
class RowTransformer {
 public:
  RowTransformer(View<const T, 1> window, Index hop) : window_(window) {
    if (SingleSignalFft<T>::supports_size(window.shape[0])) {
      fft_.emplace(window.shape[0]);
    } else {
      tiled_ = std::make_unique<TiledTransforms>(window, hop);
    }
  }

  /// Returns the maximum frame count of one call.
  Index get_batch_size() const { return fft_ ? 1 : kLanes<T>; }

  /// Transforms the first batch of `frames`. `stride` is the distance between output rows.
  void transform_batch(View<const T, 2> frames, std::complex<T>* rows, Index stride) {
    if (fft_) return fft_->forward(frames.data, window_.data, rows);
    Batch<T>* tile = tiled_->tile.get();
    tiled_->analyser.transform_frames(frames, tile);
    unload_tile<T>(
        frames.shape[0], 2 * get_bin_count(), [tile](Index index) { return tile[index]; },
        [=](Index row, Index index, Batch<T> values, Index count) {
          T* destination = reinterpret_cast<T*>(rows + row * stride) + index;
          prefetch(destination, kRowPrefetchBytes);
          store_lanes(values, destination, count);
        });
  }

  /// Inverts and windows one batch of `row_count` rows, and overlap-adds them to `sums`, which must
  /// extend one SIMD vector past the last frame.
  void add_inverse_batch(const std::complex<T>* rows, Index row_count, Index stride, T* sums) {
    if (fft_) return fft_->add_inverse(rows, window_.data, sums);
    load_complex_tile<T>({rows, {row_count, get_bin_count()}, {stride, 1}}, tiled_->tile.get());
    tiled_->synthesiser.overlap_add(tiled_->tile.get(), row_count, sums);
  }

 private:
  struct TiledTransforms {
    TiledTransforms(View<const T, 1> window, Index hop)
        : analyser(window, hop), synthesiser(window, hop), tile(window.shape[0] + 3) {}

    FrameAnalyser<T> analyser;
    FrameSynthesiser<T> synthesiser;
    ScratchBuffer<Batch<T>> tile;
  };

  Index get_bin_count() const { return window_.shape[0] / 2 + 1; }

  View<const T, 1> window_;
  std::optional<SingleSignalFft<T>> fft_;
  std::unique_ptr<TiledTransforms> tiled_;
};

}  // namespace uwsep
