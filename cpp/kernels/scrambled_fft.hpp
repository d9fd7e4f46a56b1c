#pragma once

#include "kernels/lane_fft.hpp"

namespace uwsep {

/// An in-place complex FFT of one signal, which leaves its bins in digit-reversed order. A caller
/// that sums many spectra restores the order once, and so saves a pass for each.
///
/// The first pass leaves bin `kLanes * k + l` to lane l, and `LaneFft` runs the others.
class ScrambledFft {
 public:
  /// Returns whether `size` is `kLanes` times a length of at least `kLanes` that `LaneFft`
  /// supports.
  static bool supports_size(Index size);

  explicit ScrambledFft(Index size);

  Index get_size() const { return kLanes<float> * lane_fft_.get_length(); }

  /// Returns the index of the vector that holds the bins from `kLanes * index`.
  Index get_position(Index index) const { return lane_fft_.get_positions()[index]; }

  /// Transforms `window * (real + i imaginary)` into `size / kLanes` vectors.
  void forward(const float* real, const float* imaginary, const float* window,
               SplitComplex<float>* bins) const;

 private:
  LaneFft<float> lane_fft_;
  AlignedVector<SplitComplex<float>> lane_twiddles_;
};

}  // namespace uwsep
