#include <limits>

#include "kernels/layers.hpp"
#include "kernels/quantised_product.hpp"
#include "support/checks.hpp"
#include "support/parallel.hpp"

namespace uwsep {
namespace {

using Vector = Batch<float>;
using ShortVector = Batch<std::int16_t>;
constexpr Index kLaneCount = kLanes<float>;
/// The inputs of a tile share one scale, so its size is the same for every instruction set.
constexpr Index kMinTilePixels = 48, kMaxTilePixels = 384, kTileMultiplies = 8'388'608;

struct Convolution {
  View<const float, 3> input;
  View<const std::int16_t, 5> weights;
  View<const float, 1> scales, bias;
  std::array<Index, 2> stride, padding;
  bool has_relu;
  std::vector<View<const float, 3>> addends;
  View<float, 3> output;
};

/// Turns the sums of one pixel into its outputs.
template <int AddendCount>
class PixelWriter {
 public:
  XSIMD_INLINE PixelWriter(const Convolution& layer, Index row, Index column)
      : destination_(&layer.output(row, column, 0)) {
    for (int index = 0; index < AddendCount; ++index)
      addends_[index] = &layer.addends[index](row, column, 0);
  }

  /// Writes the outputs from `channel`. `count` is the number that remain.
  XSIMD_INLINE void write(Vector values, Vector floor, Index channel, Index count) const {
    values = xsimd::select(values < floor, floor, values);  // keeps NaN
    for (int index = 0; index < AddendCount; ++index)
      values += load_lanes(addends_[index] + channel, count);
    store_lanes(values, destination_ + channel, count);
  }

 private:
  float* destination_;
  const float* addends_[kMaxAddendCount] = {};
};

Vector get_output_floor(const Convolution& layer) {
  return layer.has_relu ? 0 : -std::numeric_limits<float>::infinity();
}

/// Calls `process_step(positions, count)` for each `kPixelsPerStep` positions of a grid. The last
/// step is filled with copies of its first position.
template <class Function>
XSIMD_INLINE void iterate_steps(Index row_count, Index column_count, Function process_step) {
  for (Index row = 0, column = 0; row < row_count;) {
    std::array<std::array<Index, 2>, kPixelsPerStep> positions;
    Index count = 0;
    for (; count < kPixelsPerStep && row < row_count; ++count) {
      positions[count] = {row, column};
      if (++column == column_count) column = 0, ++row;
    }
    std::fill(positions.begin() + count, positions.end(), positions[0]);
    process_step(positions, count);
  }
}

/// Prefetches what the next tile reads and writes, one part in each of `call_count` calls. The
/// arithmetic then hides the latency of arrays that exceed the cache.
class TilePrefetcher {
 public:
  TilePrefetcher(const Convolution& layer, Index first_row, Index row_count, Index call_count) {
    const auto add_rows = [&](auto array, Index begin_row, Index count) {
      count = std::min(count, array.shape[0] - begin_row);
      if (count <= 0 || !array.is_contiguous()) return;
      const Index byte_count = count * array[0].size() * Index{sizeof(float)};
      ranges_[range_count_++] = {&array(begin_row, 0, 0), ceil_div(byte_count, call_count)};
    };
    const Index next_row = first_row + row_count;
    add_rows(layer.input, next_row * layer.stride[0], row_count * layer.stride[0]);
    add_rows(layer.output, next_row, row_count);
    for (const auto& addend : layer.addends) add_rows(addend, next_row, row_count);
  }

  XSIMD_INLINE void prefetch_next_part() {
    ++call_index_;
    for (Range* range = ranges_; range < ranges_ + range_count_; ++range) {
      Index offset = range->offset;
      for (const Index end = call_index_ * range->bytes_per_call; offset < end; offset += 64)
        prefetch(range->address, offset);
      range->offset = offset;
    }
  }

 private:
  struct Range {
    const float* address = nullptr;
    Index bytes_per_call = 0, offset = 0;
  };
  Range ranges_[2 + kMaxAddendCount];
  Index range_count_ = 0, call_index_ = 0;
};

template <int AddendCount>
void convolve_directly(const Convolution& layer, Index first_row, Index row_count) {
  const auto weights = layer.weights;
  const auto stride = layer.stride, padding = layer.padding;
  const QuantisedRows input(layer.input, first_row * stride[0] - padding[0],
                            (row_count - 1) * stride[0] + weights.shape[1], padding[1], padding[1]);
  const ScratchBuffer<IntegerVector> sums(weights.shape[0] * kStepVectors);
  const Index call_count =
      ceil_div(row_count * layer.output.shape[1], kPixelsPerStep) * weights.shape[0];
  TilePrefetcher prefetcher(layer, first_row, row_count, call_count);
  iterate_steps(row_count, layer.output.shape[1], [&](const auto& positions, Index count) {
    const std::int16_t* pixels[kPixelsPerStep];
    for (Index pixel = 0; pixel < kPixelsPerStep; ++pixel) {
      pixels[pixel] = &input.values[positions[pixel][0] * stride[0] * input.row_stride +
                                    positions[pixel][1] * stride[1] * input.pixel_stride];
    }
    for (Index block = 0; block < weights.shape[0]; ++block) {
      prefetcher.prefetch_next_part();
      multiply_block(pixels, weights.shape[1], weights.shape[2] * input.pixel_stride,
                     input.row_stride, weights[block].data, &sums[block * kStepVectors]);
    }
    const Vector floor = get_output_floor(layer), input_scale = input.scale;
    const float *const scales = layer.scales.data, *const bias = layer.bias.data;
    const Index channel_count = layer.output.shape[2];
    for (Index pixel = 0; pixel < count; ++pixel) {
      const PixelWriter<AddendCount> writer(layer, first_row + positions[pixel][0],
                                            positions[pixel][1]);
      const IntegerVector* const pixel_sums = &sums[pixel * kBlockVectors];
      const auto write_vector = [&](Index channel, Index part, Index remaining_count) {
        const Vector sum =
            xsimd::batch_cast<float>(pixel_sums[channel / kOutputBlockSize * kStepVectors + part]);
        channel += part * kLaneCount;
        writer.write(xsimd::fma(sum * input_scale, Vector::load_unaligned(scales + channel),
                                Vector::load_unaligned(bias + channel)),
                     floor, channel, remaining_count);
      };
      Index channel = 0;
      for (; channel + kOutputBlockSize <= channel_count; channel += kOutputBlockSize) {
        for (Index part = 0; part < kBlockVectors; ++part) write_vector(channel, part, kLaneCount);
      }
      for (Index part = 0; channel + part * kLaneCount < channel_count; ++part)
        write_vector(channel, part, channel_count - channel - part * kLaneCount);
    }
  });
}

/// Applies Winograd's input transform to one vector of channels of 4 x 4 pixels.
XSIMD_INLINE void transform_patch(const std::int16_t* patch, Index row_stride, Index pixel_stride,
                                  std::int16_t* destination, Index position_stride) {
  const auto transform_line = [](ShortVector a, ShortVector b, ShortVector c, ShortVector d) {
    return std::array<ShortVector, 4>{a - c, b + c, c - b, b - d};
  };
  const auto load_row = [&](Index row) {
    const auto load = [&](Index column) {
      return ShortVector::load_unaligned(patch + row * row_stride + column * pixel_stride);
    };
    return transform_line(load(0), load(1), load(2), load(3));
  };
  const auto row_0 = load_row(0), row_1 = load_row(1), row_2 = load_row(2), row_3 = load_row(3);
  for (Index column = 0; column < 4; ++column) {
    const auto line = transform_line(row_0[column], row_1[column], row_2[column], row_3[column]);
    for (Index row = 0; row < 4; ++row)
      line[row].store_aligned(destination + (4 * row + column) * position_stride);
  }
}

/// Winograd's F(2 x 2, 3 x 3), which computes a patch of 2 x 2 outputs from 16 products, not 36.
void convolve_by_winograd(const Convolution& layer, Index first_row, Index row_count) {
  constexpr Index kPositionCount = 16, kBlockStride = kPositionCount * kStepVectors;
  constexpr Index kShortLanes = kLanes<std::int16_t>;
  const Index block_count = layer.weights.shape[0], column_count = layer.output.shape[1];
  const QuantisedRows input(layer.input, first_row - layer.padding[0],
                            row_count + row_count % 2 + 2, layer.padding[1],
                            layer.padding[1] + column_count % 2);
  const Index position_stride = kShortLanes * ceil_div(input.pixel_stride, kShortLanes);
  const ScratchBuffer<std::int16_t> transformed(kPixelsPerStep * kPositionCount * position_stride);
  const std::int16_t* patches[kPositionCount][kPixelsPerStep];
  for (Index index = 0; index < kPositionCount * kPixelsPerStep; ++index)
    patches[index % kPositionCount][index / kPositionCount] = &transformed[index * position_stride];
  const ScratchBuffer<IntegerVector> sums(kBlockStride);
  const Index call_count =
      ceil_div(row_count * column_count, 4 * kPixelsPerStep) * block_count * kPositionCount;
  TilePrefetcher prefetcher(layer, first_row, row_count, call_count);

  iterate_steps(
      ceil_div(row_count, 2), ceil_div(column_count, 2), [&](const auto& positions, Index count) {
        for (Index patch = 0; patch < kPixelsPerStep; ++patch) {
          const Index row_stride = input.row_stride, pixel_stride = input.pixel_stride;
          const std::int16_t* source = &input.values[2 * (positions[patch][0] * row_stride +
                                                          positions[patch][1] * pixel_stride)];
          std::int16_t* destination = &transformed[patch * kPositionCount * position_stride];
          for (Index channel = 0; channel < pixel_stride; channel += kShortLanes)
            transform_patch(source + channel, row_stride, pixel_stride, destination + channel,
                            position_stride);
        }
        for (Index block = 0; block < block_count; ++block) {
          for (Index position = 0; position < kPositionCount; ++position) {
            prefetcher.prefetch_next_part();
            multiply_block(patches[position], 1, input.pixel_stride, 0,
                           &layer.weights(block, position / 4, position % 4, 0, 0),
                           &sums[position * kStepVectors]);
          }
          const Vector floor = get_output_floor(layer);
          const auto output = layer.output;
          for (Index part = 0; part < kBlockVectors; ++part) {
            const Index channel = block * kOutputBlockSize + part * kLaneCount;
            const Vector gain = Vector::load_unaligned(&layer.scales(channel)) * input.scale,
                         bias = Vector::load_unaligned(&layer.bias(channel));
            const Index remaining_count = output.shape[2] - channel;
            for (Index patch = 0; patch < count && remaining_count > 0; ++patch) {
              const IntegerVector* const patch_sums = &sums[patch * kBlockVectors + part];
              const auto reduce_row = [patch_sums](Index row, Index side) {
                const auto load = [&](Index column) {
                  return xsimd::batch_cast<float>(patch_sums[(4 * row + column) * kStepVectors]);
                };
                return side == 0 ? load(0) + load(1) + load(2) : load(1) - load(2) - load(3);
              };
              const auto reduce_side = [&](Index side) {
                const Vector row_1 = reduce_row(1, side), row_2 = reduce_row(2, side);
                return std::array<Vector, 2>{reduce_row(0, side) + row_1 + row_2,
                                             row_1 - row_2 - reduce_row(3, side)};
              };
              const auto left = reduce_side(0), right = reduce_side(1);
              const Index row = 2 * positions[patch][0], column = 2 * positions[patch][1];
              const auto write_pixel = [&](Index pixel_row, Index pixel_column, Vector sum) {
                if (pixel_row >= row_count || pixel_column >= column_count) return;
                const Vector values = xsimd::fma(sum, gain, bias);
                store_lanes(xsimd::select(values < floor, floor, values),
                            &output(first_row + pixel_row, pixel_column, 0) + channel,
                            remaining_count);
              };
              write_pixel(row, column, left[0]);
              write_pixel(row, column + 1, right[0]);
              write_pixel(row + 1, column, left[1]);
              write_pixel(row + 1, column + 1, right[1]);
            }
          }
        }
      });
}

template <class T>
void check_feature_maps(View<T, 3> maps, const char* name) {
  if (maps.shape[2] > 1 && maps.strides[2] != 1) throw_strides_error(name, maps.strides);
}

}  // namespace

void convolve(View<const float, 3> input, View<const std::int16_t, 5> weights,
              View<const float, 1> scales, View<const float, 1> bias, std::array<Index, 2> stride,
              std::array<Index, 2> padding, bool is_winograd, bool has_relu,
              std::vector<View<const float, 3>> addends, View<float, 3> output) {
  const Index output_count = output.shape[2],
              block_count = ceil_div(output_count, kOutputBlockSize);
  const Index kernel_rows = weights.shape[1], kernel_columns = weights.shape[2];
  check_positive(input.size(), "input size");
  check_positive(weights.size(), "weights size");
  check_contiguous_shape(weights, "weights",
                         {block_count, kernel_rows, kernel_columns, ceil_div(input.shape[2], 2),
                          2 * kOutputBlockSize});
  check_contiguous_shape(scales, "scales", {block_count * kOutputBlockSize});
  check_contiguous_shape(bias, "bias", scales.shape);
  for (const int axis : {0, 1}) {
    check_positive(stride[axis], "stride");
    check_condition(!is_winograd || (weights.shape[axis + 1] == 4 && stride[axis] == 1),
                    "is_winograd needs 4 x 4 weights and a stride of 1");
    const Index kernel_size = is_winograd ? 3 : weights.shape[axis + 1];
    check_range(padding[axis], "padding", 0, kernel_size - 1);
    const Index slack = input.shape[axis] + 2 * padding[axis] - kernel_size;
    check_condition(slack >= 0 && output.shape[axis] == slack / stride[axis] + 1,
                    "output must have one row and column for each position of the kernel");
  }
  check_feature_maps(input, "input");
  check_feature_maps(output, "output");
  check_range(std::ssize(addends), "addend count", 0, is_winograd ? 0 : kMaxAddendCount);
  for (auto& addend : addends) {
    if (addend.shape[0] == 1) addend.shape[0] = output.shape[0], addend.strides[0] = 0;
    check_shape(addend, "addends", output.shape);
    check_feature_maps(addend, "addends");
  }

  const Convolution layer{input, weights, scales, bias, stride, padding, has_relu, addends, output};
  constexpr std::array kDirectMethods{convolve_directly<0>, convolve_directly<1>,
                                      convolve_directly<2>};
  const auto convolve_rows = is_winograd ? convolve_by_winograd : kDirectMethods[addends.size()];
  const Index row_count = output.shape[0];
  const Index tile_pixels =
      std::clamp(kTileMultiplies / weights.size(), kMinTilePixels, kMaxTilePixels);
  // A multiple of 3 rows, or of 3 patches, makes a whole number of steps for most column counts.
  const Index row_multiple = is_winograd ? 6 : 3;
  const Index tile_rows = row_multiple * ceil_div(tile_pixels, 3 * output.shape[1]);
  parallel_for(ceil_div(row_count, tile_rows), [&](Index tile) {
    convolve_rows(layer, tile * tile_rows, std::min(tile_rows, row_count - tile * tile_rows));
  });
}

void convolve_depthwise(View<const float, 3> input, View<const float, 3> weights,
                        View<const float, 1> bias, View<float, 3> output) {
  const auto [row_count, column_count, channel_count] = input.shape;
  check_feature_maps(input, "input");
  check_contiguous_shape(weights, "weights", {weights.shape[0], weights.shape[1], channel_count});
  check_contiguous_shape(bias, "bias", {channel_count});
  check_contiguous_shape(output, "output", input.shape);
  for (Index row = 0; row < row_count; ++row) {
    for (Index column = 0; column < column_count; ++column) {
      float* __restrict sums = &output(row, column, 0);
      std::copy_n(bias.data, channel_count, sums);
      for (Index tap = 0; tap < weights.shape[0] * weights.shape[1]; ++tap) {
        const Index source_row = row + tap / weights.shape[1] - weights.shape[0] / 2,
                    source_column = column + tap % weights.shape[1] - weights.shape[1] / 2;
        if (source_row < 0 || source_row >= row_count || source_column < 0 ||
            source_column >= column_count) {
          continue;
        }
        const float *values = &input(source_row, source_column, 0),
                    *gains = weights.data + tap * channel_count;
        for (Index index = 0; index < channel_count; ++index)
          sums[index] += values[index] * gains[index];
      }
    }
  }
}

}  // namespace uwsep
