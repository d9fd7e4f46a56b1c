#include "kernels/stem_network.hpp"

#include <cmath>
#include <numeric>

#include "support/checks.hpp"
#include "support/fast_math.hpp"
#include "support/parallel.hpp"

namespace uwsep {
namespace {

using Vector = Batch<float>;
constexpr Index kLaneCount = kLanes<float>, kCellMultiple = 16, kFramesPerTask = 32;

// These mirror the constants of `models/stems/features.py` and `network.py`.
constexpr Index kBasePlaneCount = 4, kDetectorCount = 4, kOutputsPerStem = 5;
constexpr Index kDetectorSpans[kDetectorCount][2] = {{1, 1}, {13, 1}, {1, 9}, {7, 5}};
constexpr Index kFrameMargin = 6, kQuantileFrameCount = 64, kSmoothingRadius = 4;
constexpr float kRelativePowerFloor = 1e-8f, kMinBackgroundPower = 1e-5f;
constexpr double kMinMeanPower = 1e-30, kFloorQuantile = 0.3;

XSIMD_INLINE Vector compute_asinh(Vector x) {
  return compute_log(x + xsimd::sqrt(xsimd::fma(x, x, Vector(1))));
}

/// (frames, cells), surrounded by enough zeros for the detectors' moving sums.
class PaddedPlane {
 public:
  PaddedPlane(Index frame_count, Index cell_count)
      : stride_(cell_count + kCellMultiple),
        values_((frame_count + 2 * kFrameMargin + 2) * stride_) {}

  float* get_address(Index frame, Index cell) {
    return &values_[(frame + kFrameMargin + 1) * stride_ + cell];
  }
  Vector load(Index frame, Index cell) { return Vector::load_unaligned(get_address(frame, cell)); }
  void store(Index frame, Index cell, Vector values) {
    values.store_aligned(get_address(frame, cell));
  }

 private:
  Index stride_;
  AlignedVector<float> values_;
};

template <class Function>
XSIMD_INLINE Vector average_frames(Index frame_count, Function get_frame) {
  Vector sum(0);
  for (Index frame = 0; frame < frame_count; ++frame) sum += get_frame(frame);
  return sum / static_cast<float>(frame_count);
}

/// Returns each cell's low quantile over time. Ranks are counted, since that needs no branch.
AlignedVector<float> compute_quantiles(View<const float, 2> power) {
  const Index step = std::max<Index>(power.shape[0] / kQuantileFrameCount, 1);
  const Index count = ceil_div(power.shape[0], step);
  const auto rank = static_cast<float>(std::ceil(kFloorQuantile * static_cast<double>(count)));
  AlignedVector<float> quantiles(power.shape[1]);
  AlignedVector<Vector> candidates(count);
  for (Index cell = 0; cell < power.shape[1]; cell += kLaneCount) {
    for (Index index = 0; index < count; ++index)
      candidates[index] = Vector::load_unaligned(&power(index * step, cell));
    Vector quantile(0);
    for (const Vector& candidate : candidates) {
      Batch<std::int32_t> negative_lower_count(0);
      for (const Vector& other : candidates)
        negative_lower_count +=
            xsimd::bitwise_cast<std::int32_t>(xsimd::bitwise_cast(other < candidate));
      const auto is_within_rank = xsimd::batch_cast<float>(-negative_lower_count) < Vector(rank);
      quantile = xsimd::select(is_within_rank, xsimd::max(quantile, candidate), quantile);
    }
    quantile.store_aligned(&quantiles[cell]);
  }
  return quantiles;
}

/// Stores the power above the noise floor of one vector of cells, in compressed standard
/// deviations.
void compute_excess(PaddedPlane& levels, Vector floor_level, Index frame_count, Index cell,
                    PaddedPlane& excess) {
  const Vector gain = 1.0f / average_frames(frame_count, [&](Index frame) {
                        const Vector whitened_power =
                            compute_exp(levels.load(frame, cell) - floor_level);
                        excess.store(frame, cell, whitened_power);
                        return xsimd::min(whitened_power, Vector(5));
                      });
  const Vector variance = average_frames(frame_count, [&](Index frame) {
    const Vector clamped = xsimd::min(excess.load(frame, cell) * gain - 1.0f, Vector(2));
    return clamped * clamped;
  });
  const Vector scale = 1.0f / (6.0f * xsimd::sqrt(variance + 0.01f));
  for (Index frame = 0; frame < frame_count; ++frame)
    excess.store(frame, cell,
                 6.0f * compute_asinh((excess.load(frame, cell) * gain - 1.0f) * scale));
}

/// Computes one frame of the plane of one energy detector. `sums` has zeros around its cells.
template <Index Detector>
void compute_detector_plane(PaddedPlane& excess, Index frame, Index cell_count, float* sums,
                            float* plane) {
  constexpr Index kFrames = kDetectorSpans[Detector][0], kCells = kDetectorSpans[Detector][1];
  for (Index cell = 0; cell < cell_count; cell += kLaneCount) {
    Vector sum(0);
    for (Index lag = -kFrames / 2; lag <= kFrames / 2; ++lag) sum += excess.load(frame + lag, cell);
    sum.store_unaligned(sums + cell);
  }
  const float gain = std::pow(static_cast<float>(kFrames * kCells), -0.7f) / 2;
  for (Index cell = 0; cell < cell_count; cell += kLaneCount) {
    Vector sum(0);
    for (Index lag = -kCells / 2; lag <= kCells / 2; ++lag)
      sum += Vector::load_unaligned(sums + cell + lag);
    (1.5f * compute_asinh(sum * gain)).store_unaligned(plane + cell);
  }
}

template <Index PlaneCount>
void interleave_planes(const float* planes, Index cell_count, float* __restrict features) {
  for (Index cell = 0; cell < cell_count; ++cell) {
    for (Index plane = 0; plane < PlaneCount; ++plane)
      features[cell * PlaneCount + plane] = planes[plane * cell_count + cell];
  }
}

/// Runs `process_frames(begin_frame, end_frame)` over `frame_count` frames in parallel.
void process_in_parallel(Index frame_count,
                         const std::function<void(Index, Index)>& process_frames) {
  parallel_for(ceil_div(frame_count, kFramesPerTask), [&](Index task) {
    process_frames(task * kFramesPerTask, std::min((task + 1) * kFramesPerTask, frame_count));
  });
}

}  // namespace

void compute_stem_features(View<const float, 2> power, bool has_quantile_floor,
                           View<float, 3> features) {
  const Index frame_count = power.shape[0], cell_count = power.shape[1];
  const bool has_detectors = features.shape[2] > kBasePlaneCount;
  const Index plane_count = kBasePlaneCount + (has_detectors ? kDetectorCount : 0);
  check_condition(power.size() > 0 && cell_count % kCellMultiple == 0,
                  "power must have at least one frame, and a positive multiple of 16 cells");
  check_contiguous(power, "power");
  check_contiguous_shape(features, "features", {frame_count, cell_count, plane_count});

  const double mean_power = std::reduce(power.data, power.data + power.size(), 0.0) / power.size();
  const auto power_gain = static_cast<float>(1 / std::max(mean_power, kMinMeanPower));
  float level_gain = power_gain;
  AlignedVector<float> floor_levels(cell_count);
  if (has_quantile_floor) {
    floor_levels = compute_quantiles(power);
    const double sum = std::reduce(floor_levels.begin(), floor_levels.end(), 0.0) * power_gain;
    level_gain /= static_cast<float>(sum / 100) + kMinBackgroundPower;
  }

  PaddedPlane levels(frame_count, cell_count), excess(has_detectors ? frame_count : 0, cell_count);
  parallel_for(cell_count / kLaneCount, [&](Index task) {
    const Index cell = task * kLaneCount;
    const auto load_level = [level_gain](const float* source) {
      return compute_log(Vector::load_unaligned(source) * level_gain + kRelativePowerFloor);
    };
    const Vector mean_level = average_frames(frame_count, [&](Index frame) {
      levels.store(frame, cell, load_level(&power(frame, cell)));
      return levels.load(frame, cell);
    });
    const Vector quantile_level = load_level(&floor_levels[cell]);
    const Vector min_level = has_quantile_floor ? quantile_level - 2.0f : Vector(-1e9f),
                 max_level = has_quantile_floor ? quantile_level + 1.7f : mean_level + 1.5f;
    const Vector floor_level = average_frames(frame_count, [&](Index frame) {
      return xsimd::clip(levels.load(frame, cell), min_level, max_level);
    });
    floor_level.store_aligned(&floor_levels[cell]);
    if (has_detectors) compute_excess(levels, floor_level, frame_count, cell, excess);
  });

  std::vector<float> floor_contrast(cell_count);
  for (Index cell = 0; cell < cell_count; ++cell) {
    const Index begin = std::max<Index>(cell - kSmoothingRadius, 0),
                count = std::min(cell + kSmoothingRadius + 1, cell_count) - begin;
    const float* neighbours = &floor_levels[begin];
    const float mean = std::reduce(neighbours, neighbours + count) / static_cast<float>(count);
    floor_contrast[cell] = 3 * std::tanh((floor_levels[cell] - mean) / 2);
  }

  process_in_parallel(frame_count, [&](Index begin_frame, Index end_frame) {
    AlignedVector<float> planes(plane_count * cell_count), sums(cell_count + 2 * kCellMultiple);
    const auto get_plane = [&](Index index) { return &planes[index * cell_count]; };
    std::ranges::copy(floor_contrast, get_plane(2));
    for (Index frame = begin_frame; frame < end_frame; ++frame) {
      for (Index cell = 0; cell < cell_count; cell += kLaneCount) {
        const Vector level = levels.load(frame, cell);
        (3.0f * compute_asinh((level - Vector::load_aligned(&floor_levels[cell])) * 0.25f))
            .store_aligned(get_plane(0) + cell);
        (level * (1 / std::log(100.0f)) + 1.0f).store_aligned(get_plane(1) + cell);
        xsimd::sqrt(xsimd::sqrt(Vector::load_unaligned(&power(frame, cell)) * power_gain))
            .store_aligned(get_plane(3) + cell);
      }
      if (!has_detectors) {
        interleave_planes<kBasePlaneCount>(planes.data(), cell_count, features[frame].data);
        continue;
      }
      compute_detector_plane<0>(excess, frame, cell_count, &sums[kCellMultiple], get_plane(4));
      compute_detector_plane<1>(excess, frame, cell_count, &sums[kCellMultiple], get_plane(5));
      compute_detector_plane<2>(excess, frame, cell_count, &sums[kCellMultiple], get_plane(6));
      compute_detector_plane<3>(excess, frame, cell_count, &sums[kCellMultiple], get_plane(7));
      interleave_planes<kBasePlaneCount + kDetectorCount>(planes.data(), cell_count,
                                                          features[frame].data);
    }
  });
}

void compute_stem_masks(View<const float, 3> outputs, View<const float, 2> prominence,
                        View<float, 3> masks) {
  const Index stem_count = masks.shape[0], frame_count = masks.shape[1],
              cell_count = masks.shape[2];
  check_condition(
      stem_count > 0 && cell_count % kCellMultiple == 0 && 2 * outputs.shape[0] >= frame_count,
      "masks must have a stem, a multiple of 16 cells, and 2 frames per row of outputs");
  check_contiguous(masks, "masks");
  check_contiguous_shape(outputs, "outputs",
                         {outputs.shape[0], cell_count / 2, kOutputsPerStem * stem_count});
  check_shape(prominence, "prominence", {frame_count, cell_count});
  process_in_parallel(frame_count, [&](Index begin_frame, Index end_frame) {
    const ScratchBuffer<float> buffer(stem_count * cell_count);
    float* const logits = buffer.get();
    for (Index frame = begin_frame; frame < end_frame; ++frame) {
      for (Index cell = 0; cell < cell_count; cell += 2) {
        const float* patch = &outputs(frame / 2, cell / 2, 0);
        const float first_prominence = prominence(frame, cell),
                    second_prominence = prominence(frame, cell + 1);
        for (Index stem = 0; stem < stem_count; ++stem, patch += kOutputsPerStem) {
          const float *offsets = patch + frame % 2 * 2, slope = patch[kOutputsPerStem - 1];
          logits[stem * cell_count + cell] = offsets[0] + slope * first_prominence;
          logits[stem * cell_count + cell + 1] = offsets[1] + slope * second_prominence;
        }
      }
      for (Index cell = 0; cell < cell_count; cell += kLaneCount) {
        const auto get_logits = [&](Index stem) { return logits + stem * cell_count + cell; };
        Vector peak = Vector::load_aligned(get_logits(0)), total(0);
        for (Index stem = 1; stem < stem_count; ++stem)
          peak = xsimd::max(peak, Vector::load_aligned(get_logits(stem)));
        for (Index stem = 0; stem < stem_count; ++stem) {
          const Vector weight = compute_exp(Vector::load_aligned(get_logits(stem)) - peak);
          weight.store_aligned(get_logits(stem));
          total += weight;
        }
        const Vector gain = 1.0f / total;
        for (Index stem = 0; stem < stem_count; ++stem)
          (Vector::load_aligned(get_logits(stem)) * gain)
              .store_unaligned(&masks(stem, frame, cell));
      }
    }
  });
}

}  // namespace uwsep
