#pragma once

#include <complex>
#include <memory>

#include "kernels/split_complex.hpp"

namespace uwsep {

/// An unscaled real FFT that distributes one signal over the SIMD lanes, which keeps it in the L1
/// cache. It is faster than `RealFft` for every size that it supports. Use one instance per thread.
///
/// This is a Cooley-Tukey decomposition. Lane l transforms the samples l, l + lanes, and so on. A
/// twiddle multiplication and a short DFT across the lanes then combine the results.
template <class T>
class SingleSignalFft {
 public:
  /// Returns whether `size` is `2 * kLanes` times a length of at least `kLanes` that `LaneFft`
  /// supports.
  static bool supports_size(Index size);

  explicit SingleSignalFft(Index size);

  /// Transforms `signal * window` into `size / 2 + 1` bins.
  void forward(const T* signal, const T* window, std::complex<T>* bins);

  /// Inverts `bins`, and adds the result times `window` to `sums`.
  void add_inverse(const std::complex<T>* bins, const T* window, T* sums);

 private:
  struct Plan;
  std::shared_ptr<const Plan> plan_;
  ScratchBuffer<SplitComplex<T>> workspace_;
};

}  // namespace uwsep
