#pragma once

#include <cstdint>

#include "kernels/layers.hpp"
#include "support/simd.hpp"

// Matrix products of 16-bit integers. A vector holds twice as many of them as of floats.

namespace uwsep {

using IntegerVector = Batch<std::int32_t>;
inline constexpr Index kBlockVectors = kOutputBlockSize / kLanes<float>;
inline constexpr Index kPixelsPerStep = 12 / kBlockVectors;
inline constexpr Index kStepVectors = kPixelsPerStep * kBlockVectors;

/// Returns the largest magnitude in a matrix with contiguous rows, or NaN if it contains one.
float find_peak(View<const float, 2> matrix);

/// Rounds `values * gain`, which must fit 16 bits.
void quantise_values(const float* values, Index count, float gain, std::int16_t* destination);

/// A range of input rows as integers, with zeros outside `input`, and an even channel count. One
/// vector past the last value may be read.
struct QuantisedRows {
  QuantisedRows(View<const float, 3> input, Index first_row, Index row_count, Index left_padding,
                Index right_padding);

  Index pixel_stride, row_stride;
  ScratchBuffer<std::int16_t> values;
  /// The value of one unit, or NaN if an input is not finite.
  float scale = 0;
};

/// Computes `kBlockVectors` of `sums` for each of `kPixelsPerStep` pixels. Each pixel is
/// `segment_count` runs of `segment_length` values, which are `segment_stride` apart.
void multiply_block(const std::int16_t* const* pixels, Index segment_count, Index segment_length,
                    Index segment_stride, const std::int16_t* weights, IntegerVector* sums);

}  // namespace uwsep
