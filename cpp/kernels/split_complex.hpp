#pragma once

#include <complex>
#include <utility>

#include "support/simd.hpp"

namespace uwsep {

/// One complex value in each lane. Unlike `ComplexBatch` it is copied by member, since GCC copies
/// an aggregate in 16-byte parts, which stalls the next vector load.
template <class T>
struct SplitComplex {
  SplitComplex() = default;
  XSIMD_INLINE SplitComplex(Batch<T> real, Batch<T> imaginary) : re(real), im(imaginary) {}
  XSIMD_INLINE SplitComplex(const SplitComplex& other) : SplitComplex(other.re, other.im) {}
  XSIMD_INLINE SplitComplex& operator=(const SplitComplex& other) {
    re = other.re;
    im = other.im;
    return *this;
  }

  XSIMD_INLINE SplitComplex operator+(const SplitComplex& b) const {
    return {re + b.re, im + b.im};
  }
  XSIMD_INLINE SplitComplex operator-(const SplitComplex& b) const {
    return {re - b.re, im - b.im};
  }
  XSIMD_INLINE SplitComplex operator*(const SplitComplex& b) const {
    return {re * b.re - im * b.im, re * b.im + im * b.re};
  }
  XSIMD_INLINE SplitComplex operator*(T gain) const { return {re * gain, im * gain}; }

  XSIMD_INLINE Batch<T> compute_norm() const { return re * re + im * im; }

  /// Returns this value times conj(b).
  XSIMD_INLINE SplitComplex multiply_conjugate(const SplitComplex& b) const {
    return {re * b.re + im * b.im, im * b.re - re * b.im};
  }

  /// Exchanges the real and imaginary parts. Doing so before and after a DFT inverts the DFT.
  XSIMD_INLINE SplitComplex swap_parts() const { return {im, re}; }

  XSIMD_INLINE static SplitComplex broadcast(const std::complex<T>& value) {
    return {value.real(), value.imag()};
  }

  Batch<T> re, im;
};

/// Converts between `kLanes` consecutive `std::complex` values and a `SplitComplex`. The lanes are
/// in whichever order takes the fewest shuffles.
template <class T>
struct InterleavedAccess {
  /// Returns the offset in memory of the value in `lane`.
  static constexpr Index get_offset(Index lane) { return lane; }

  XSIMD_INLINE static SplitComplex<T> load(const std::complex<T>* source) {
    const auto values = ComplexBatch<T>::load_unaligned(source);
    return {values.real(), values.imag()};
  }
  XSIMD_INLINE static void store(const SplitComplex<T>& values, std::complex<T>* destination) {
    ComplexBatch<T>(values.re, values.im).store_unaligned(destination);
  }

  /// The overloads for values that are conjugated and in reverse order in memory.
  XSIMD_INLINE static SplitComplex<T> load_mirrored(const std::complex<T>* source) {
    return mirror_lanes(load(source));
  }
  XSIMD_INLINE static void store_mirrored(const SplitComplex<T>& values,
                                          std::complex<T>* destination) {
    store(mirror_lanes(values), destination);
  }

 private:
  struct ReversedLaneIndices {
    static constexpr unsigned get(unsigned lane, unsigned lane_count) {
      return lane_count - 1 - lane;
    }
  };

  XSIMD_INLINE static SplitComplex<T> mirror_lanes(const SplitComplex<T>& values) {
    const auto order =
        xsimd::make_batch_constant<xsimd::as_unsigned_integer_t<T>, ReversedLaneIndices>();
    return {xsimd::swizzle(values.re, order), -xsimd::swizzle(values.im, order)};
  }
};

#if XSIMD_WITH_AVX2 && !XSIMD_WITH_AVX512F
/// The order 0, 1, 4, 5, 2, 3, 6, 7 avoids AVX2's slow shuffles across 128-bit halves.
template <>
struct InterleavedAccess<float> {
  using Complex = SplitComplex<float>;

  static constexpr Index get_offset(Index lane) {
    return lane % 2 + lane / 4 * 2 + lane / 2 % 2 * 4;
  }

  XSIMD_INLINE static Complex load(const std::complex<float>* source) {
    const auto* parts = reinterpret_cast<const float*>(source);
    const __m256 low = _mm256_loadu_ps(parts), high = _mm256_loadu_ps(parts + 8);
    return {_mm256_shuffle_ps(low, high, 0x88), _mm256_shuffle_ps(low, high, 0xDD)};
  }
  XSIMD_INLINE static void store(const Complex& values, std::complex<float>* destination) {
    auto* parts = reinterpret_cast<float*>(destination);
    _mm256_storeu_ps(parts, _mm256_unpacklo_ps(values.re, values.im));
    _mm256_storeu_ps(parts + 8, _mm256_unpackhi_ps(values.re, values.im));
  }
  XSIMD_INLINE static Complex load_mirrored(const std::complex<float>* source) {
    const auto* parts = reinterpret_cast<const float*>(source);
    const __m256 low = _mm256_loadu2_m128(parts + 8, parts + 12),
                 high = _mm256_loadu2_m128(parts, parts + 4);
    return {_mm256_shuffle_ps(low, high, 0x22), -Batch<float>(_mm256_shuffle_ps(low, high, 0x77))};
  }
  XSIMD_INLINE static void store_mirrored(const Complex& values, std::complex<float>* destination) {
    const auto reverse = [](__m256 pairs) {
      return _mm256_castpd_ps(_mm256_permute4x64_pd(_mm256_castps_pd(pairs), 0x1B));
    };
    auto* parts = reinterpret_cast<float*>(destination);
    _mm256_storeu_ps(parts, reverse(_mm256_unpackhi_ps(values.re, -values.im)));
    _mm256_storeu_ps(parts + 8, reverse(_mm256_unpacklo_ps(values.re, -values.im)));
  }
};
#endif

}  // namespace uwsep
