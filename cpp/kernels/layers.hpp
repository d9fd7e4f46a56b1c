#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "support/view.hpp"

// The layers of a network, for inference. Feature maps are (rows, columns, channels), with
// contiguous channels.

namespace uwsep {

/// The output channels in each block of packed weights.
inline constexpr Index kOutputBlockSize = 16;
/// The magnitude to which the largest input of a tile is scaled.
inline constexpr Index kMaxQuantisedInput = 8191;
inline constexpr Index kMaxAddendCount = 2;

/// A 2-D convolution in 16-bit integers, followed by the bias, the optional ReLU, and `addends`.
///
/// `weights` is (blocks, kernel rows, kernel columns, channel pairs, 2 * kOutputBlockSize), with
/// the two channels of a pair adjacent. The absolute sum of one output's weights must be below
/// 2^31 / kMaxQuantisedInput. `scales` and `bias` have one value for each output of each block.
/// An addend may have a single row. A non-finite input gives NaN outputs.
///
/// If `is_winograd`, `weights` is the 4 x 4 Winograd transform of a 3 x 3 kernel, the limit applies
/// to four times the sum at each of the 16 positions, and there may be no `addends`.
void convolve(View<const float, 3> input, View<const std::int16_t, 5> weights,
              View<const float, 1> scales, View<const float, 1> bias, std::array<Index, 2> stride,
              std::array<Index, 2> padding, bool is_winograd, bool has_relu,
              std::vector<View<const float, 3>> addends, View<float, 3> output);

/// Convolves each channel with its own zero-padded, centred kernel. `weights` is (kernel rows,
/// kernel columns, channels).
void convolve_depthwise(View<const float, 3> input, View<const float, 3> weights,
                        View<const float, 1> bias, View<float, 3> output);

/// Layer normalisation of each row.
void normalise_rows(View<const float, 2> input, View<const float, 1> weights,
                    View<const float, 1> bias, float epsilon, View<float, 2> output);

/// Scaled dot-product attention in 16-bit integers. Every array is (heads, tokens, 32).
void compute_attention(View<const float, 3> queries, View<const float, 3> keys,
                       View<const float, 3> values, View<float, 3> output);

}  // namespace uwsep
