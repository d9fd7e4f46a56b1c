#pragma once

#include <limits>

#include "support/simd.hpp"

namespace uwsep {

// Tiles and centres scored per loop iteration: enough independent accumulators to hide the latency
// of a multiply-add, and few enough to fit in registers.
inline constexpr Index kTilesPerIteration = 2, kCentresPerIteration = 4;
inline constexpr Index kPrefetchBytes = 4096;

/// Finds the nearest centre by maximising x.c - |c|^2 / 2, with one multiply-add per dimension.
template <class T>
class NearestCentreClassifier {
 public:
  explicit NearestCentreClassifier(View<const T, 2> centres)
      : group_count_(ceil_div(centres.shape[0], kCentresPerIteration)),
        dimension_count_(centres.shape[1]),
        table_(group_count_ * (dimension_count_ + 1) * kCentresPerIteration) {
    for (Index centre = 0; centre < group_count_ * kCentresPerIteration; ++centre) {
      T* column =
          &table_[centre / kCentresPerIteration * (dimension_count_ + 1) * kCentresPerIteration];
      column += centre % kCentresPerIteration;
      if (centre >= centres.shape[0]) {
        column[0] = -std::numeric_limits<T>::infinity();
        continue;
      }
      for (Index dimension = 0; dimension < dimension_count_; ++dimension) {
        column[(dimension + 1) * kCentresPerIteration] = centres(centre, dimension);
        column[0] -= centres(centre, dimension) * centres(centre, dimension) / 2;
      }
    }
  }

  using TilePair = std::array<const Batch<T>*, kTilesPerIteration>;

  /// Returns the labels of two tiles, as floating-point numbers.
  XSIMD_INLINE std::array<Batch<T>, kTilesPerIteration> operator()(TilePair tiles) const {
    return (*this)(tiles, {tiles[0], tiles[1]});
  }

  /// Overload that prefetches one tile's bytes from `kPrefetchBytes` past each of `read_positions`.
  XSIMD_INLINE std::array<Batch<T>, kTilesPerIteration> operator()(
      TilePair tiles, std::array<const void*, kTilesPerIteration> read_positions) const {
    std::array<Batch<T>, kTilesPerIteration> labels{T(0), T(0)};
    Batch<T> best_scores[kTilesPerIteration] = {std::numeric_limits<T>::lowest(),
                                                std::numeric_limits<T>::lowest()};
    const T* row = table_.data();
    Batch<T> label(0);
    for (Index group = 0; group < group_count_; ++group) {
      Batch<T> scores[kCentresPerIteration][kTilesPerIteration];
      for (Index centre = 0; centre < kCentresPerIteration; ++centre) {
        scores[centre][0] = scores[centre][1] = row[centre];
      }
      row += kCentresPerIteration;
      for (Index dimension = 0; dimension < dimension_count_;
           ++dimension, row += kCentresPerIteration) {
        for (Index tile = 0; group == 0 && tile < kTilesPerIteration; ++tile)
          prefetch(read_positions[tile], kPrefetchBytes + dimension * sizeof(Batch<T>));
        for (Index centre = 0; centre < kCentresPerIteration; ++centre) {
          for (Index tile = 0; tile < kTilesPerIteration; ++tile) {
            scores[centre][tile] =
                xsimd::fma(tiles[tile][dimension], Batch<T>(row[centre]), scores[centre][tile]);
          }
        }
      }
      for (Index centre = 0; centre < kCentresPerIteration; ++centre, label += T(1)) {
        for (Index tile = 0; tile < kTilesPerIteration; ++tile) {
          labels[tile] =
              xsimd::select(scores[centre][tile] > best_scores[tile], label, labels[tile]);
          best_scores[tile] = xsimd::max(best_scores[tile], scores[centre][tile]);
        }
      }
    }
    return labels;
  }

 private:
  Index group_count_, dimension_count_;
  std::vector<T> table_;  // for each group: the offsets, then each dimension's coordinates
};

}  // namespace uwsep
