#pragma once

#include <complex>
#include <numbers>
#include <vector>

#include "kernels/split_complex.hpp"

namespace uwsep {

/// Returns exp(-2 pi i exponent / period).
template <class T>
std::complex<T> compute_root_of_unity(Index exponent, Index period) {
  const double cycles = static_cast<double>(exponent) / static_cast<double>(period);
  return std::complex<T>(std::polar(1.0, -2 * std::numbers::pi * cycles));
}

/// Returns `count` vectors. Lane l of vector k is exp(-2 pi i k l / period).
template <class T>
AlignedVector<SplitComplex<T>> compute_lane_twiddles(Index count, Index period);

/// An unscaled complex FFT of one signal in each lane, with the bins in digit-reversed order.
///
/// The passes work in place and depth first, so most of them run in the L1 cache.
template <class T>
class LaneFft {
 public:
  using Complex = SplitComplex<T>;

  /// Returns whether `length` is at least 8, and a product of primes up to 13.
  static bool supports_length(Index length);

  explicit LaneFft(Index length);

  Index get_length() const { return passes_[0].length; }

  /// Returns the position of each bin's vector. The entry after the last bin's is the length.
  const Index* get_positions() const { return positions_.data(); }

  void forward(Complex* data) const;

  /// Transforms `signal * window`, whose vectors alternate between real and imaginary parts.
  void forward(const T* signal, const T* window, Complex* bins) const;

  /// Inverts `bins`, which it overwrites, and adds the result times `window` to `sums`.
  void add_inverse(Complex* bins, const T* window, T* sums) const;

 private:
  struct Pass {
    Index radix, length;
    std::vector<std::complex<T>> twiddles;
  };

  /// Runs the passes from `pass` to the last on `total_length` vectors; in reverse if `IsInverse`.
  template <bool IsInverse>
  void run_passes(Complex* data, Index total_length, const Pass* pass) const;

  std::vector<Pass> passes_;
  std::vector<Index> positions_;
};

}  // namespace uwsep
