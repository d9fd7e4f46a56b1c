#pragma once

// The spectrum of a pointwise function of real signals, given their spectra.
//
// A real signal of 2M samples is a complex one of M, spread over the SIMD lanes. The inverse FFT
// decimates in frequency and the forward FFT in time, so the samples stay in digit-reversed order.
// Their innermost butterflies and the function are one pass.

#include <array>
#include <numbers>
#include <vector>

#include "kernels/pointwise_butterflies.hpp"
#include "support/tiles.hpp"

namespace uwsep::pointwise {

/// The plan for signals of `n_fft` samples, on one type of SIMD vector.
///
/// Spectra are folded: vector 2j holds the bins from `j * kLaneCount` upwards, and vector 2j + 1
/// those from `M - j * kLaneCount` downwards, which a real FFT combines with them. The last pair
/// holds bin M / 2, and repeats its neighbours.
template <class Vector>
class Fft {
 public:
  using T = Vector::value_type;
  using Z = Complex<Vector>;
  static constexpr Index kLaneCount = Vector::size;

  /// Returns whether `n_fft` is 1, 3 or 5 times a power of two, and fills whole tiles.
  static bool supports_size(Index n_fft) {
    if (n_fft <= 0 || n_fft % (2 * kLaneCount * std::max<Index>(kLaneCount, 8)) != 0) return false;
    while (n_fft % 2 == 0) n_fft /= 2;
    return n_fft <= 5;
  }

  explicit Fft(Index n_fft) : half_size_(n_fft / 2), length_(half_size_ / kLaneCount) {
    const auto tabulate_roots = [](Index first, Index step, Index period) {
      std::complex<T> roots[kLaneCount];
      for (Index lane = 0; lane < kLaneCount; ++lane)
        roots[lane] = compute_root(first + lane * step, period);
      const auto values = ComplexVector::load_unaligned(roots);
      return Z(values.real(), values.imag());
    };
    for (Index index = 0; index < length_; ++index)
      lane_twiddles_.push_back(tabulate_roots(0, index, half_size_));
    for (Index bin = 0; bin <= half_size_ / 2; bin += kLaneCount)
      fold_twiddles_.push_back(tabulate_roots(bin, 1, n_fft));
    for (leaf_length_ = length_; leaf_length_ != 4 && leaf_length_ != 8;) {
      const Index radix = leaf_length_ % 5 == 0 ? 5 : leaf_length_ % 3 == 0 ? 3 : 4;
      Pass& pass = passes_.emplace_back(Pass{radix, leaf_length_, {}});
      leaf_length_ /= radix;
      for (Index offset = 0; offset < leaf_length_; ++offset) {
        for (Index row = 1; row < radix; ++row)
          pass.twiddles.push_back(compute_root(offset * row, pass.length));
      }
    }
    for (Index index = 0; index < length_; ++index) {
      Index position = 0, digits = index;
      for (const Pass& pass : passes_) {
        position += digits % pass.radix * (pass.length / pass.radix);
        digits /= pass.radix;
      }
      positions_.push_back(position + digits);
    }
  }

  Index get_size() const { return 2 * half_size_; }
  /// Returns the number of vectors in a folded spectrum.
  Index get_vector_count() const { return length_ + 2; }
  /// Returns the number of vectors of scratch memory for `signal_count` signals.
  Index get_scratch_size(Index signal_count) const { return (signal_count + 1) * (length_ + 2); }

  /// Folds the `n_fft / 2 + 1` contiguous `bins`.
  void fold(const std::complex<T>* bins, Z* folded) const {
    for (Index index = 0, bin = 0; index < get_vector_count(); index += 2, bin += kLaneCount) {
      const auto low = ComplexVector::load_unaligned(bins + bin);
      const auto high = ComplexVector::load_unaligned(bins + get_mirror_start(bin));
      folded[index] = {low.real(), low.imag()};
      folded[index + 1] = {reverse_lanes(high.real()), reverse_lanes(high.imag())};
    }
  }

  void unfold(const Z* folded, std::complex<T>* bins) const {
    for (Index index = 0, bin = 0; index < get_vector_count(); index += 2, bin += kLaneCount) {
      ComplexVector(folded[index].re, folded[index].im).store_unaligned(bins + bin);
      ComplexVector(reverse_lanes(folded[index + 1].re), reverse_lanes(folded[index + 1].im))
          .store_unaligned(bins + get_mirror_start(bin));
    }
  }

  /// Writes the folded spectrum of `function(samples)`, where `samples[signal]` is the signal whose
  /// folded spectrum is `get_bins(signal, index)`. The forward transform is scaled by 1 / `n_fft`.
  template <Index SignalCount, class GetBins, class Function>
  XSIMD_INLINE void apply(GetBins get_bins, Function function, Z* scratch, Z* result) const {
    const Index stride = get_vector_count();
    const auto [re, im] = split_parts(scratch + SignalCount * stride);
    for (Index signal = 0; signal < SignalCount; ++signal) {
      pack_bins([&](Index index) { return get_bins(signal, index); }, re, im);
      // Swapping the real and imaginary parts turns a forward FFT into an inverse one.
      distribute_to_lanes(im, re, scratch + signal * stride);
    }
    process_block<SignalCount>(scratch, 0, length_, function);
    gather_from_lanes(scratch, re, im);
    unpack_bins(re, im, result);
  }

  /// Writes the folded spectrum of `samples`, scaled by 1 / `n_fft`.
  void transform_samples(const T* samples, Z* scratch, Z* folded) const {
    const auto* const pairs = reinterpret_cast<const std::complex<T>*>(samples);
    for (Index index = 0; index < length_; ++index) {
      const auto values = ComplexVector::load_unaligned(pairs + index * kLaneCount);
      scratch[positions_[index]] = {values.real(), values.imag()};
    }
    transform_leaves(scratch);
    for (std::size_t pass = passes_.size(); pass-- > 0;)
      run_pass<false>(passes_[pass], scratch, length_);
    const auto [re, im] = split_parts(scratch + get_vector_count());
    gather_from_lanes(scratch, re, im);
    unpack_bins(re, im, folded);
  }

  /// The inverse of `transform_samples`.
  void synthesise_samples(const Z* folded, Z* scratch, T* samples) const {
    const auto [re, im] = split_parts(scratch + get_vector_count());
    pack_bins([=](Index index) { return folded[index]; }, re, im);
    distribute_to_lanes(im, re, scratch);
    for (const Pass& pass : passes_) run_pass<true>(pass, scratch, length_);
    transform_leaves(scratch);
    auto* const pairs = reinterpret_cast<std::complex<T>*>(samples);
    for (Index index = 0; index < length_; ++index) {
      const Z swapped = scratch[positions_[index]];
      ComplexVector(swapped.im, swapped.re).store_unaligned(pairs + index * kLaneCount);
    }
  }

 private:
  using ComplexVector = xsimd::batch<std::complex<T>, typename Vector::arch_type>;
  static constexpr Index kCacheVectors = 16'384 / sizeof(Z);

  struct Pass {
    Index radix, length;
    std::vector<std::complex<T>> twiddles;
  };

  struct ReversedIndices {
    static constexpr unsigned get(unsigned lane, unsigned count) { return count - 1 - lane; }
  };

  static std::complex<T> compute_root(Index exponent, Index period) {
    const double cycles = static_cast<double>(exponent) / static_cast<double>(period);
    return std::complex<T>(std::polar(1.0, -2 * std::numbers::pi * cycles));
  }

  static XSIMD_INLINE Vector reverse_lanes(Vector values) {
    using Lane = xsimd::as_unsigned_integer_t<T>;
    return xsimd::swizzle(
        values, xsimd::make_batch_constant<Lane, ReversedIndices, typename Vector::arch_type>());
  }

  static XSIMD_INLINE void transpose_vectors(Vector* vectors) {
    if constexpr (std::is_same_v<Vector, Batch<T>>) {
      transpose_tile<T>(vectors);
    } else {
      xsimd::transpose(vectors, vectors + kLaneCount);
    }
  }

  /// Returns the memory of one spectrum as an array of real parts and one of imaginary parts.
  std::array<T*, 2> split_parts(Z* memory) const {
    T* const parts = reinterpret_cast<T*>(memory);
    return {parts, parts + get_vector_count() * kLaneCount};
  }

  Index get_mirror_start(Index bin) const { return half_size_ - bin - (kLaneCount - 1); }

  /// Writes the spectrum of the complex signal that interleaves the real signal's samples.
  template <class GetBins>
  XSIMD_INLINE void pack_bins(GetBins get_bins, T* re, T* im) const {
    const Z* const twiddles = fold_twiddles_.data();
    const Index pair_count = get_vector_count() / 2, last_start = get_mirror_start(0);
    for (Index pair = 0; pair < pair_count; ++pair) {
      const Z low = get_bins(2 * pair), high = get_bins(2 * pair + 1), root = twiddles[pair];
      const Z even(low.re + high.re, low.im - high.im), rest(low.re - high.re, low.im + high.im);
      const Z odd(rest.re * root.re + rest.im * root.im, rest.im * root.re - rest.re * root.im);
      const Index bin = pair * kLaneCount;
      (even.re - odd.im).store_aligned(re + bin);
      (even.im + odd.re).store_aligned(im + bin);
      reverse_lanes(even.re + odd.im).store_unaligned(re + last_start - bin);
      reverse_lanes(odd.re - even.im).store_unaligned(im + last_start - bin);
    }
  }

  void unpack_bins(T* re, T* im, Z* result) const {
    const Z* const twiddles = fold_twiddles_.data();
    const Index pair_count = get_vector_count() / 2, last_start = get_mirror_start(0);
    const double scale = 0.5 / static_cast<double>(get_size());
    re[half_size_] = re[0];
    im[half_size_] = im[0];
    for (Index pair = 0; pair < pair_count; ++pair) {
      const Index bin = pair * kLaneCount;
      const Z low = Z(Vector::load_aligned(re + bin), Vector::load_aligned(im + bin)) * scale;
      const Z high = Z(reverse_lanes(Vector::load_unaligned(re + last_start - bin)),
                       reverse_lanes(Vector::load_unaligned(im + last_start - bin))) *
                     scale;
      const Z even(low.re + high.re, low.im - high.im);
      const Z odd = Z(low.im + high.im, high.re - low.re) * twiddles[pair];
      result[2 * pair] = even + odd;
      result[2 * pair + 1] = {even.re - odd.re, odd.im - even.im};
    }
  }

  /// The first pass in frequency. It leaves an independent transform of `length_` in each lane.
  void distribute_to_lanes(const T* re, const T* im, Z* data) const {
    const Z* const twiddles = lane_twiddles_.data();
    const Index length = length_;
    for (Index first = 0; first < length; first += kLaneCount) {
      Z x[kLaneCount];
      Vector parts[2][kLaneCount];
#pragma GCC unroll 16
      for (Index row = 0; row < kLaneCount; ++row) {
        const Index bin = row * length + first;
        x[row] = {Vector::load_aligned(re + bin), Vector::load_aligned(im + bin)};
      }
      transform_vectors<kLaneCount>(x);
#pragma GCC unroll 16
      for (Index row = 0; row < kLaneCount; ++row) {
        parts[0][row] = x[row].re;
        parts[1][row] = x[row].im;
      }
      transpose_vectors(parts[0]);
      transpose_vectors(parts[1]);
#pragma GCC unroll 16
      for (Index row = 0; row < kLaneCount; ++row)
        data[first + row] = Z(parts[0][row], parts[1][row]) * twiddles[first + row];
    }
  }

  /// The transpose of `distribute_to_lanes`.
  void gather_from_lanes(const Z* data, T* re, T* im) const {
    const Z* const twiddles = lane_twiddles_.data();
    const Index length = length_;
    for (Index first = 0; first < length; first += kLaneCount) {
      Z x[kLaneCount];
      Vector parts[2][kLaneCount];
#pragma GCC unroll 16
      for (Index row = 0; row < kLaneCount; ++row) {
        const Z value = data[first + row] * twiddles[first + row];
        parts[0][row] = value.re;
        parts[1][row] = value.im;
      }
      transpose_vectors(parts[0]);
      transpose_vectors(parts[1]);
#pragma GCC unroll 16
      for (Index row = 0; row < kLaneCount; ++row) x[row] = {parts[0][row], parts[1][row]};
      transform_vectors<kLaneCount>(x);
#pragma GCC unroll 16
      for (Index row = 0; row < kLaneCount; ++row) {
        x[row].re.store_aligned(re + row * length + first);
        x[row].im.store_aligned(im + row * length + first);
      }
    }
  }

  /// Runs the passes from `first_pass` to the samples and back, depth first until a block fits the
  /// L1 cache.
  template <Index SignalCount, class Function>
  void process_block(Z* data, std::size_t first_pass, Index length, Function function) const {
    const bool fits_cache = SignalCount * length <= kCacheVectors || first_pass == passes_.size();
    const std::size_t end_pass = fits_cache ? passes_.size() : first_pass + 1;
    for (Index signal = 0; signal < SignalCount; ++signal) {
      for (std::size_t pass = first_pass; pass < end_pass; ++pass)
        run_pass<true>(passes_[pass], data + signal * get_vector_count(), length);
    }
    if (!fits_cache) {
      const Index child_length = length / passes_[first_pass].radix;
      for (Index start = 0; start < length; start += child_length)
        process_block<SignalCount>(data + start, end_pass, child_length, function);
    } else if (leaf_length_ == 4) {
      process_leaves<SignalCount, 4>(data, length, function);
    } else {
      process_leaves<SignalCount, 8>(data, length, function);
    }
    for (std::size_t pass = end_pass; pass-- > first_pass;)
      run_pass<false>(passes_[pass], data, length);
  }

  template <Index SignalCount, Index Radix, class Function>
  void process_leaves(Z* data, Index length, Function function) const {
    const Index stride = get_vector_count();
    for (Z* leaf = data; leaf < data + length; leaf += Radix) {
      Z x[SignalCount][Radix];
#pragma GCC unroll 4
      for (Index signal = 0; signal < SignalCount; ++signal) {
#pragma GCC unroll 8
        for (Index row = 0; row < Radix; ++row) x[signal][row] = leaf[signal * stride + row];
        transform_vectors<Radix>(x[signal]);
      }
#pragma GCC unroll 8
      for (Index row = 0; row < Radix; ++row) {
        x[0][row] = {function([&](Index signal) { return x[signal][row].im; }),
                     function([&](Index signal) { return x[signal][row].re; })};
      }
      transform_vectors<Radix>(x[0]);
#pragma GCC unroll 8
      for (Index row = 0; row < Radix; ++row) leaf[row] = x[0][row];
    }
  }

  void transform_leaves(Z* data) const {
    for (Z* leaf = data; leaf < data + length_; leaf += leaf_length_)
      leaf_length_ == 4 ? transform_vectors<4>(leaf) : transform_vectors<8>(leaf);
  }

  template <bool IsInverse>
  static void run_pass(const Pass& pass, Z* data, Index length) {
    const auto run = pass.radix == 4   ? run_butterflies<4, IsInverse, Z>
                     : pass.radix == 3 ? run_butterflies<3, IsInverse, Z>
                                       : run_butterflies<5, IsInverse, Z>;
    run(data, length, pass.length / pass.radix, pass.twiddles.data());
  }

  Index half_size_, length_, leaf_length_;
  AlignedVector<Z> lane_twiddles_, fold_twiddles_;
  std::vector<Pass> passes_;
  std::vector<Index> positions_;  // of each vector of samples
};

}  // namespace uwsep::pointwise
