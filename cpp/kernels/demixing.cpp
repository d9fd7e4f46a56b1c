#include <algorithm>
#include <numeric>
#include <vector>

#include "kernels/arrays.hpp"
#include "kernels/demixing_tile.hpp"
#include "support/checks.hpp"
#include "support/parallel.hpp"

namespace uwsep {
namespace {

using namespace demixing;

constexpr float kMinVariance = 1e-7F;
constexpr Index kMaxTaskCount = 48;  // each task has its own sums, which are added serially

Index pad_to_lanes(Index count) { return ceil_div(count, kLaneCount) * kLaneCount; }

/// AuxIVA's spherical Laplace prior. Rows of frames are padded to whole vectors.
class LaplaceModel {
 public:
  LaplaceModel(Index source_count, Index frame_count)
      : row_length_(pad_to_lanes(frame_count)), weights_(source_count * row_length_) {}

  /// Returns the number of sums over bins for each source.
  Index get_sum_count() const { return row_length_; }

  /// Writes 1 / variance for each frame.
  void compute_weights(Index source, Index /*first_bin*/, FloatBatch* weights) const {
    std::copy_n(&weights_[source * row_length_], row_length_, weights);
  }

  /// Adds a tile's terms to the sums over bins.
  void update_tile(Index /*source*/, Index /*first_bin*/, const FloatBatch* powers,
                   FloatBatch* sums) const {
    for (Index frame = 0; frame < row_length_; frame += kLaneCount, ++sums) {
      FloatBatch powers_by_bin[kLaneCount];
      load_transposed<float>([=](Index row) { return powers + frame + row; }, powers_by_bin);
      *sums += std::accumulate(powers_by_bin + 1, powers_by_bin + kLaneCount, powers_by_bin[0]);
    }
  }

  /// Receives every source's sums over all bins.
  void apply_totals(const FloatBatch* totals) {
    for (Index index = 0; index < std::ssize(weights_); index += kLaneCount)
      (0.5F / xsimd::sqrt(*totals++ + kMinVariance)).store_unaligned(&weights_[index]);
  }

 private:
  Index row_length_;
  std::vector<float> weights_;
};

/// ILRMA's non-negative matrix factorisation, with the interface of `LaplaceModel`.
class LowRankModel {
 public:
  LowRankModel(View<const float, 3> bases, View<const float, 3> activations)
      : component_count_(bases.shape[1]),
        padded_bin_count_(pad_to_lanes(bases.shape[2])),
        row_length_(pad_to_lanes(activations.shape[2])),
        bases_(pad_rows(bases)),
        activations_(pad_rows(activations)) {}

  Index get_sum_count() const { return 2 * component_count_ * row_length_; }

  void compute_weights(Index source, Index first_bin, FloatBatch* weights) const {
    const Factor bases = get_bases(source, first_bin);
    for (Index frame = 0; frame < row_length_; frame += kLaneCount)
      compute_weight_block(bases, get_activations(source, frame), weights + frame);
  }

  /// Updates a tile's bases, with a bin in each lane. Then adds its terms of the activations'
  /// update, with a frame in each lane, so that neither step sums across lanes.
  void update_tile(Index source, Index first_bin, const FloatBatch* powers, FloatBatch* sums) {
    const Factor bases = get_bases(source, first_bin);
    AlignedVector<FloatBatch> basis_sums(2 * component_count_, FloatBatch(0.0F));
    for (Index frame = 0; frame < row_length_; frame += kLaneCount)
      add_update_terms(bases, get_activations(source, frame), powers + frame, basis_sums.data());
    for (Index component = 0; component < component_count_; ++component) {
      apply_update(
          &basis_sums[2 * component],
          &bases_[(source * component_count_ + component) * padded_bin_count_ + first_bin]);
    }
    for (Index frame = 0; frame < row_length_; frame += kLaneCount, sums += 2 * component_count_) {
      FloatBatch powers_by_bin[kLaneCount];
      load_transposed<float>([=](Index row) { return powers + frame + row; }, powers_by_bin);
      add_update_terms(get_activations(source, frame), bases, powers_by_bin, sums);
    }
  }

  void apply_totals(const FloatBatch* totals) {
    for (Index row = 0; row * row_length_ < std::ssize(activations_); row += component_count_) {
      for (Index frame = 0; frame < row_length_; frame += kLaneCount) {
        for (Index component = 0; component < component_count_; ++component, totals += 2)
          apply_update(totals, &activations_[(row + component) * row_length_ + frame]);
      }
    }
  }

 private:
  /// `kLaneCount` consecutive values of each component, which are `stride` apart.
  struct Factor {
    const float* values;
    Index stride;
  };

  static AlignedVector<float> pad_rows(View<const float, 3> factor) {
    const Index row_count = factor.shape[0] * factor.shape[1], length = factor.shape[2];
    AlignedVector<float> padded(row_count * pad_to_lanes(length));
    for (Index row = 0; row < row_count; ++row)
      std::copy_n(factor.data + row * length, length, &padded[row * pad_to_lanes(length)]);
    return padded;
  }

  /// Multiplies one vector of `values` by the root of `sums[0] / sums[1]`.
  static void apply_update(const FloatBatch* sums, float* values) {
    (FloatBatch::load_aligned(values) * xsimd::sqrt(sums[0] / (sums[1] + kEpsilon)))
        .store_aligned(values);
  }

  Factor get_bases(Index source, Index bin) const {
    return {&bases_[source * component_count_ * padded_bin_count_ + bin], padded_bin_count_};
  }

  Factor get_activations(Index source, Index frame) const {
    return {&activations_[source * component_count_ * row_length_ + frame], row_length_};
  }

  /// Writes 1 / variance for a square block, whose lanes index one factor and rows the other.
  XSIMD_INLINE void compute_weight_block(Factor lane_factor, Factor row_factor,
                                         FloatBatch* weights) const {
    FloatBatch variances[kLaneCount];
    unroll_loop<kLaneCount>([&](Index row) UWSEP_INLINE_LAMBDA { variances[row] = kMinVariance; });
    for (Index component = 0; component < component_count_; ++component) {
      const auto values =
          FloatBatch::load_aligned(lane_factor.values + component * lane_factor.stride);
      const float* gains = row_factor.values + component * row_factor.stride;
      unroll_loop<kLaneCount>([&](Index row)
                                  UWSEP_INLINE_LAMBDA { variances[row] += values * gains[row]; });
    }
    unroll_loop<kLaneCount>([&](Index row)
                                UWSEP_INLINE_LAMBDA { weights[row] = 1.0F / variances[row]; });
  }

  /// Adds one block to each component's numerator and denominator of `lane_factor`'s update.
  XSIMD_INLINE void add_update_terms(Factor lane_factor, Factor row_factor,
                                     const FloatBatch* powers, FloatBatch* sums) const {
    FloatBatch weights[kLaneCount], ratios[kLaneCount];
    compute_weight_block(lane_factor, row_factor, weights);
    unroll_loop<kLaneCount>([&](Index row) UWSEP_INLINE_LAMBDA {
      ratios[row] = powers[row] * weights[row] * weights[row];
    });
    for (Index component = 0, count = component_count_; component < count; ++component) {
      const float* gains = row_factor.values + component * row_factor.stride;
      FloatBatch numerator = ratios[0] * gains[0], denominator = weights[0] * gains[0];
      unroll_loop<kLaneCount - 1>([&](Index row) UWSEP_INLINE_LAMBDA {
        numerator += ratios[row + 1] * gains[row + 1];
        denominator += weights[row + 1] * gains[row + 1];
      });
      sums[2 * component] += numerator;
      sums[2 * component + 1] += denominator;
    }
  }

  Index component_count_, padded_bin_count_, row_length_;
  AlignedVector<float> bases_, activations_;
};

/// Runs the iterations common to AuxIVA and ILRMA.
template <class SourceModel>
void estimate_filters(Spectrum spectrum, int n_iter, SourceModel model, Filters filters) {
  const Index source_count = filters.shape[0], frame_count = spectrum.shape[1];
  check_positive(spectrum.size(), "the size of spectrum");
  check_contiguous(spectrum, "spectrum");
  check_range(source_count, "source_count", 1, spectrum.shape[0]);
  check_contiguous_shape(filters, "filters", {source_count, spectrum.shape[0], spectrum.shape[2]});
  check_non_negative(n_iter, "n_iter");
  const Index tile_count = ceil_div(spectrum.shape[2], kLaneCount);
  const Index tiles_per_task = ceil_div(tile_count, kMaxTaskCount);
  const Index task_count = ceil_div(tile_count, tiles_per_task);
  const Index row_length = pad_to_lanes(frame_count);
  const Index sums_per_source = model.get_sum_count() / kLaneCount;
  const Index sums_per_task = source_count * sums_per_source;

  AlignedVector<DemixingTile> tiles(tile_count);
  const ScratchBuffer<FloatBatch> sums(task_count * sums_per_task);
  for (int iteration = 0; iteration <= n_iter; ++iteration) {
    const auto update_tile = [&](Index tile_index, FloatBatch* values, FloatBatch* task_sums) {
      DemixingTile& tile = tiles[tile_index];
      const Index first_bin = tile_index * kLaneCount;
      if (iteration == 0) {
        tile.initialise_bins(spectrum, first_bin, source_count);
      } else {
        for (Index source = 0; source < source_count; ++source)
          model.compute_weights(source, first_bin, values + source * row_length);
        tile.update_vectors(values, row_length);
      }
      if (iteration == n_iter) return tile.write_filters(filters, first_bin);
      tile.compute_powers(values, row_length);
      for (Index source = 0; source < source_count; ++source, values += row_length) {
        std::fill(values + frame_count, values + row_length, FloatBatch(0.0F));
        model.update_tile(source, first_bin, values, task_sums + source * sums_per_source);
      }
    };
    parallel_for(task_count, [&](Index step) {
      // Alternating the direction starts each iteration on the tiles that are still in the cache.
      const Index task = iteration % 2 == 0 ? step : task_count - 1 - step;
      const ScratchBuffer<FloatBatch> values(source_count * row_length);
      std::fill_n(&sums[task * sums_per_task], sums_per_task, FloatBatch(0.0F));
      for (Index tile_index = task * tiles_per_task;
           tile_index < std::min((task + 1) * tiles_per_task, tile_count); ++tile_index) {
        check_interrupt();
        update_tile(tile_index, values.get(), &sums[task * sums_per_task]);
      }
    });
    if (iteration == n_iter) return;
    for (Index task = 1; task < task_count; ++task) {
      std::transform(sums.get(), &sums[sums_per_task], &sums[task * sums_per_task], sums.get(),
                     std::plus<>());
    }
    model.apply_totals(sums.get());
  }
}

}  // namespace

void fit_auxiva(Spectrum spectrum, int n_iter, Filters filters) {
  estimate_filters(spectrum, n_iter, LaplaceModel(filters.shape[0], spectrum.shape[1]), filters);
}

void fit_ilrma(Spectrum spectrum, int n_iter, View<const float, 3> bases,
               View<const float, 3> activations, Filters filters) {
  const Index source_count = filters.shape[0], component_count = bases.shape[1];
  check_positive(component_count, "component_count");
  check_contiguous_shape(bases, "bases", {source_count, component_count, spectrum.shape[2]});
  check_contiguous_shape(activations, "activations",
                         {source_count, component_count, spectrum.shape[1]});
  estimate_filters(spectrum, n_iter, LowRankModel(bases, activations), filters);
}

}  // namespace uwsep
