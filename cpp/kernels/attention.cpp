#include <cmath>
#include <cstring>
#include <limits>

#include "kernels/layers.hpp"
#include "kernels/quantised_product.hpp"
#include "support/checks.hpp"
#include "support/fast_math.hpp"
#include "support/parallel.hpp"

namespace uwsep {
namespace {

using Vector = Batch<float>;
constexpr Index kLaneCount = kLanes<float>;
constexpr Index kHeadWidth = 32, kPairStride = 2 * kOutputBlockSize;
// With these magnitudes no sum exceeds 31 bits. A query's weights sum to `kWeightSum`.
constexpr float kMaxKey = 8191, kMaxValue = 32'000, kWeightSum = 32'767;

/// One head's (tokens, kHeadWidth) as integers, followed by zeros up to `padded_count` tokens.
struct QuantisedTokens {
  QuantisedTokens(View<const float, 2> tokens, Index padded_count, float max_magnitude)
      : values(padded_count * kHeadWidth) {
    std::vector<float> copy(tokens.size());
    for (Index token = 0; token < tokens.shape[0]; ++token)
      std::memcpy(&copy[token * kHeadWidth], &tokens(token, 0), kHeadWidth * sizeof(float));
    scale = std::max(find_peak({copy.data(), {1, tokens.size()}, {0, 1}}), 1e-30f) / max_magnitude;
    quantise_values(copy.data(), tokens.size(), 1 / scale, values.data());
  }

  std::vector<std::int16_t> values;
  float scale = 0;
};

/// Returns the keys as weights whose outputs are the tokens.
AlignedVector<std::int16_t> pack_keys(const std::vector<std::int16_t>& keys) {
  AlignedVector<std::int16_t> packed(keys.size());
  for (Index token = 0; token < std::ssize(keys) / kHeadWidth; ++token) {
    std::int16_t* destination = &packed[token / kOutputBlockSize * kOutputBlockSize * kHeadWidth +
                                        token % kOutputBlockSize * 2];
    for (Index pair = 0; pair < kHeadWidth / 2; ++pair)
      std::memcpy(destination + pair * kPairStride, &keys[token * kHeadWidth + 2 * pair], 4);
  }
  return packed;
}

/// Returns the values as weights whose inputs are the tokens.
AlignedVector<std::int16_t> pack_values(const std::vector<std::int16_t>& values) {
  AlignedVector<std::int16_t> packed(values.size());
  std::int16_t* __restrict destination = packed.data();
  for (Index first_channel = 0; first_channel < kHeadWidth; first_channel += kOutputBlockSize) {
    for (Index start = first_channel; start < std::ssize(values); start += 2 * kHeadWidth) {
      for (Index channel = 0; channel < kOutputBlockSize; ++channel) {
        *destination++ = values[start + channel];
        *destination++ = values[start + kHeadWidth + channel];
      }
    }
  }
  return packed;
}

/// Turns one query's `scores`, which are in the layout of `multiply_block`, into integer `weights`.
/// `padding_mask` is 0 for each key and very negative after the last.
void compute_softmax(const IntegerVector* scores, float scale, const float* padding_mask,
                     Index count, float* buffer, std::int16_t* weights) {
  Vector peaks[kBlockVectors], total(0);
  for (auto& peak : peaks) peak = std::numeric_limits<float>::lowest();
  for (Index start = 0; start < count; start += kOutputBlockSize, scores += kStepVectors) {
    for (Index part = 0; part < kBlockVectors; ++part) {
      const Index key = start + part * kLaneCount;
      const Vector logits =
          xsimd::batch_cast<float>(scores[part]) * scale + Vector::load_aligned(padding_mask + key);
      logits.store_aligned(buffer + key);
      peaks[part] = xsimd::max(peaks[part], logits);
    }
  }
  for (const auto& peak : peaks) peaks[0] = xsimd::max(peaks[0], peak);
  const Vector peak = xsimd::reduce_max(peaks[0]);
  for (Index key = 0; key < count; key += kLaneCount) {
    const Vector weight = compute_exp(Vector::load_aligned(buffer + key) - peak);
    weight.store_aligned(buffer + key);
    total += weight;
  }
  quantise_values(buffer, count, kWeightSum / xsimd::reduce_add(total), weights);
}

void compute_head(View<const float, 2> queries, View<const float, 2> keys,
                  View<const float, 2> values, View<float, 2> output) {
  const Index token_count = queries.shape[0], block_count = ceil_div(token_count, kOutputBlockSize),
              padded_count = block_count * kOutputBlockSize;
  const QuantisedTokens head_queries(queries, token_count + kPixelsPerStep, kMaxKey),
      head_keys(keys, padded_count, kMaxKey), head_values(values, padded_count, kMaxValue);
  const auto packed_keys = pack_keys(head_keys.values),
             packed_values = pack_values(head_values.values);
  const float scale = head_queries.scale * head_keys.scale / std::sqrt(float{kHeadWidth});
  const float output_scale = head_values.scale / kWeightSum + 0 * scale;  // keeps NaN
  AlignedVector<float> padding_mask(padded_count, -1e30f), buffer(padded_count);
  std::fill_n(padding_mask.begin(), token_count, 0.0f);
  const ScratchBuffer<IntegerVector> sums(block_count * kStepVectors);
  AlignedVector<std::int16_t> weights(kPixelsPerStep * padded_count);

  for (Index first_query = 0; first_query < token_count; first_query += kPixelsPerStep) {
    const std::int16_t *query_rows[kPixelsPerStep], *weight_rows[kPixelsPerStep];
    for (Index row = 0; row < kPixelsPerStep; ++row) {
      query_rows[row] = &head_queries.values[(first_query + row) * kHeadWidth];
      weight_rows[row] = &weights[row * padded_count];
    }
    for (Index block = 0; block < block_count; ++block) {
      multiply_block(query_rows, 1, kHeadWidth, 0,
                     &packed_keys[block * kOutputBlockSize * kHeadWidth],
                     &sums[block * kStepVectors]);
    }
    const Index row_count = std::min(kPixelsPerStep, token_count - first_query);
    for (Index row = 0; row < row_count; ++row) {
      compute_softmax(&sums[row * kBlockVectors], scale, padding_mask.data(), padded_count,
                      buffer.data(), &weights[row * padded_count]);
    }
    for (Index channel = 0; channel < kHeadWidth; channel += kOutputBlockSize) {
      multiply_block(weight_rows, 1, padded_count, 0, &packed_values[channel * padded_count],
                     sums.get());
      for (Index index = 0; index < row_count * kBlockVectors; ++index) {
        (xsimd::batch_cast<float>(sums[index]) * output_scale)
            .store_unaligned(&output(first_query + index / kBlockVectors,
                                     channel + index % kBlockVectors * kLaneCount));
      }
    }
  }
}

}  // namespace

void compute_attention(View<const float, 3> queries, View<const float, 3> keys,
                       View<const float, 3> values, View<float, 3> output) {
  check_shape(queries, "queries", {queries.shape[0], queries.shape[1], kHeadWidth});
  check_shape(keys, "keys", queries.shape);
  check_shape(values, "values", queries.shape);
  check_shape(output, "output", queries.shape);
  check_condition(queries.strides[2] == 1 && keys.strides[2] == 1 && values.strides[2] == 1 &&
                      output.strides[2] == 1,
                  "the channels of each head must be contiguous");
  parallel_for(queries.shape[0], [&](Index head) {
    compute_head(queries[head], keys[head], values[head], output[head]);
  });
}

void normalise_rows(View<const float, 2> input, View<const float, 1> weights,
                    View<const float, 1> bias, float epsilon, View<float, 2> output) {
  const Index width = input.shape[1];
  check_condition(width > 0 && width % kOutputBlockSize == 0, "width must be a multiple of 16");
  check_contiguous(input, "input");
  check_contiguous_shape(weights, "weights", {width});
  check_contiguous_shape(bias, "bias", {width});
  check_contiguous_shape(output, "output", input.shape);
  for (Index row = 0; row < input.shape[0]; ++row) {
    const float* values = &input(row, 0);
    Vector sum(0), square_sum(0);
    for (Index index = 0; index < width; index += kLaneCount)
      sum += Vector::load_unaligned(values + index);
    const float mean = xsimd::reduce_add(sum) / static_cast<float>(width);
    for (Index index = 0; index < width; index += kLaneCount) {
      const Vector deviation = Vector::load_unaligned(values + index) - mean;
      square_sum += deviation * deviation;
    }
    const float gain =
        1 / std::sqrt(xsimd::reduce_add(square_sum) / static_cast<float>(width) + epsilon);
    float* destination = &output(row, 0);
    for (Index index = 0; index < width; ++index)
      destination[index] = (values[index] - mean) * gain * weights.data[index] + bias.data[index];
  }
}

}  // namespace uwsep
