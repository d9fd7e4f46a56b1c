#pragma once

#include <algorithm>
#include <complex>
#include <cstdint>
#include <type_traits>
#include <utility>
#include <vector>
#include <xsimd/xsimd.hpp>

#include "support/view.hpp"

// Follows a lambda's parameters. A call that is not inlined passes its vectors through memory.
#ifdef __GNUC__
#define UWSEP_INLINE_LAMBDA __attribute__((always_inline))
#else
#define UWSEP_INLINE_LAMBDA
#endif

namespace uwsep {

/// The widest SIMD vector of the instruction set that this module is compiled for.
template <class T>
using Batch = xsimd::batch<T>;

template <class T>
using ComplexBatch = Batch<std::complex<T>>;

template <class T>
inline constexpr Index kLanes = Batch<T>::size;

template <class T>
using AlignedVector = std::vector<T, xsimd::aligned_allocator<T, 64>>;

/// An aligned temporary buffer. Unlike a `std::vector`, it is uninitialised.
template <class T>
class ScratchBuffer {
 public:
  explicit ScratchBuffer(Index count)
      : data_(xsimd::aligned_allocator<T, 64>().allocate(count + 1)) {}
  ScratchBuffer(const ScratchBuffer&) = delete;
  ScratchBuffer& operator=(const ScratchBuffer&) = delete;
  ~ScratchBuffer() { xsimd::aligned_free(data_); }
  T* get() const { return data_; }
  T& operator[](Index index) const { return data_[index]; }

 private:
  T* data_;
};

template <Index Value>
using IndexConstant = std::integral_constant<Index, Value>;

/// Calls `function` with each `IndexConstant` from 0 to `Count - 1`.
template <Index Count, class Function>
XSIMD_INLINE void unroll_loop(Function function) {
  [&]<Index... Indices>(std::integer_sequence<Index, Indices...>) UWSEP_INLINE_LAMBDA {
    (function(IndexConstant<Indices>{}), ...);
  }(std::make_integer_sequence<Index, Count>{});
}

/// Returns c0 + c1 x + c2 x^2 + ..., by Horner's method.
template <class... Coefficients>
XSIMD_INLINE Batch<float> evaluate_polynomial(Batch<float> x, float constant_term,
                                              Coefficients... higher_coefficients) {
  if constexpr (sizeof...(higher_coefficients) == 0) {
    return constant_term;
  } else {
    return xsimd::fma(evaluate_polynomial(x, higher_coefficients...), x,
                      Batch<float>(constant_term));
  }
}

/// Prefetches the cache line at `address + offset_bytes`, which may be out of bounds.
inline void prefetch([[maybe_unused]] const void* address, [[maybe_unused]] Index offset_bytes) {
#ifdef __GNUC__
  const auto target_address = reinterpret_cast<std::intptr_t>(address) + offset_bytes;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): out-of-bounds pointer arithmetic is undefined
  __builtin_prefetch(reinterpret_cast<const void*>(target_address));
#endif
}

/// Loads `count` values with the given `stride`. The remaining lanes are zero.
template <class T>
inline Batch<T> load_lanes(const T* source, Index count, Index stride = 1) {
  if (count >= kLanes<T> && stride == 1) return Batch<T>::load_unaligned(source);
#if XSIMD_WITH_AVX512F
  if constexpr (std::is_same_v<T, float>) {
    if (stride == 1) return _mm512_maskz_loadu_ps((1U << std::max<Index>(count, 0)) - 1, source);
  }
#endif
  alignas(64) T lanes[kLanes<T>] = {};
  for (Index lane = 0; lane < std::min(count, kLanes<T>); ++lane)
    lanes[lane] = source[lane * stride];
  return Batch<T>::load_aligned(lanes);
}

/// Stores the first `count` lanes with the given `stride`.
template <class T>
inline void store_lanes(Batch<T> values, T* destination, Index count, Index stride = 1) {
  if (count >= kLanes<T> && stride == 1) return values.store_unaligned(destination);
#if XSIMD_WITH_AVX512F
  if (stride == 1) {
    const unsigned mask = (1U << std::max<Index>(count, 0)) - 1;
    if constexpr (std::is_same_v<T, float>) return _mm512_mask_storeu_ps(destination, mask, values);
    if constexpr (std::is_same_v<T, double>)
      return _mm512_mask_storeu_pd(destination, mask, values);
  }
#endif
  alignas(64) T lanes[kLanes<T>];
  values.store_aligned(lanes);
  for (Index lane = 0; lane < std::min(count, kLanes<T>); ++lane)
    destination[lane * stride] = lanes[lane];
}

/// Overloads of `load_lanes` and `store_lanes` for contiguous complex values.
template <class T>
inline ComplexBatch<T> load_lanes(const std::complex<T>* source, Index count) {
  if (count >= kLanes<T>) return ComplexBatch<T>::load_unaligned(source);
  const auto* components = reinterpret_cast<const T*>(source);
  return {load_lanes(components, count, 2), load_lanes(components + 1, count, 2)};
}

template <class T>
inline void store_lanes(ComplexBatch<T> values, std::complex<T>* destination, Index count) {
  if (count >= kLanes<T>) return values.store_unaligned(destination);
  auto* components = reinterpret_cast<T*>(destination);
  store_lanes(values.real(), components, count, 2);
  store_lanes(values.imag(), components + 1, count, 2);
}

}  // namespace uwsep
