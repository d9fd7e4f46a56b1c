#pragma once

#include <numbers>

#include "support/simd.hpp"

// Vector functions with a relative error below 1e-6. Unlike xsimd's they skip the special cases,
// which makes them about three times as fast.

namespace uwsep {

/// Returns e^x for x up to 88. Arguments below -87 are treated as -87, and NaN stays NaN.
XSIMD_INLINE Batch<float> compute_exp(Batch<float> x) {
  constexpr float kRoundingOffset = 12'582'912 + 127;  // leaves the biased exponent in the low bits
  const Batch<float> min_argument(-87);
  const Batch<float> exponent =
      xsimd::select(x < min_argument, min_argument, x) * std::numbers::log2e_v<float>;
  const Batch<float> rounded = exponent + kRoundingOffset;
  const auto power_of_two = xsimd::bitwise_cast<std::int32_t>(rounded) << 23;
  return xsimd::bitwise_cast<float>(power_of_two) *
         evaluate_polynomial(exponent - (rounded - kRoundingOffset), 1.00000008f, 0.693147188f,
                             0.240221075f, 0.0555035711f, 0.00967603192f, 0.00133908634f);
}

/// Returns the natural logarithm of a positive, normal, finite x.
XSIMD_INLINE Batch<float> compute_log(Batch<float> x) {
  constexpr std::int32_t kSqrtHalfBits = 0x3F35'04F3;
  const auto bits = xsimd::bitwise_cast<std::int32_t>(x);
  const auto exponent = (bits - kSqrtHalfBits) >> 23;
  const auto mantissa = xsimd::bitwise_cast<float>(bits - (exponent << 23));
  const Batch<float> ratio = (mantissa - 1.0f) / (mantissa + 1.0f);
  return xsimd::fma(xsimd::batch_cast<float>(exponent), Batch<float>(std::numbers::ln2_v<float>),
                    ratio * evaluate_polynomial(ratio * ratio, 2, 2.0f / 3, 2.0f / 5, 2.0f / 7));
}

}  // namespace uwsep
