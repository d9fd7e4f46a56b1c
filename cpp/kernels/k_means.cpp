#include "kernels/k_means.hpp"

#include <atomic>
#include <bit>
#include <numeric>

#include "kernels/centre_search.hpp"
#include "kernels/cluster_sums.hpp"
#include "kernels/point_tiles.hpp"
#include "support/checks.hpp"

namespace uwsep {
namespace {

/// Stores the first `count` lanes of `labels` as integers.
template <class T, class Label>
XSIMD_INLINE void store_labels(Batch<T> labels, Label* destination, Index count) {
  T lanes[kLanes<T>];
  labels.store_unaligned(lanes);
  if (count >= kLanes<T>) {
    std::copy_n(lanes, kLanes<T>, destination);  // a constant count is vectorised
  } else {
    std::copy_n(lanes, count, destination);
  }
}

/// Lloyd's algorithm with incremental sums. Only points that change cluster update the sums, so a
/// late iteration costs only the nearest-centre search.
/// The search is limited by memory bandwidth, so `Label` is a byte if the cluster count allows.
template <class T, class Label>
class LloydSolver {
 public:
  /// Assigns each point to the nearest of `centres`. `labels` has one element for each point.
  LloydSolver(const PointTiles<T>& points, View<T, 2> centres, Label* labels)
      : points_(points),
        centres_(centres),
        labels_(labels),
        chunks_(points.tile_count, points.dimension_count),
        cluster_sums_(centres.shape[0], points.dimension_count),
        chunk_deltas_(chunks_.chunk_count, cluster_sums_) {
    // The first assignment moves every point, which masked sums do faster if they are few.
    const bool use_masked_sums = centres.shape[0] * (points.dimension_count + 2) <= 40;
    const NearestCentreClassifier<T> classify({centres.data, centres.shape, centres.strides});
    chunks_.for_each(
        [&](Index chunk, Index begin_tile, Index end_tile) {
          std::fill(labels_ + begin_tile * kLanes<T>,
                    labels_ + std::min(end_tile * kLanes<T>, points.point_count), -1);
          if (!use_masked_sums) return;
          chunk_deltas_[chunk].add_tiles(points, begin_tile, end_tile, [&](Index tile) {
            const Batch<T> tile_labels =
                classify({points.get_tile(tile), points.get_tile(tile)})[0];
            store_labels(tile_labels, labels_ + tile * kLanes<T>,
                         points.point_count - tile * kLanes<T>);
            return tile_labels;
          });
        },
        is_reversed_);
    if (use_masked_sums) {
      collect_deltas();
    } else {
      assign_labels();
    }
  }

  /// Eq. 15. Returns whether any label changed.
  bool assign_labels() {
    const NearestCentreClassifier<T> classify({centres_.data, centres_.shape, centres_.strides});
    std::atomic<bool> changed{false};
    chunks_.for_each(
        [&](Index chunk, Index begin_tile, Index end_tile) {
          if (assign_chunk(classify, begin_tile, end_tile, chunk_deltas_[chunk])) changed = true;
        },
        is_reversed_ = !is_reversed_);
    collect_deltas();
    return changed;
  }

  /// Eq. 16. Returns the summed squared shift of the centres.
  double update_centres() {
    relocate_empty_clusters();
    double squared_shift = 0;
    for (Index cluster = 0; cluster < centres_.shape[0]; ++cluster) {
      for (Index dimension = 0;
           cluster_sums_.get_member_count(cluster) > 0 && dimension < points_.dimension_count;
           ++dimension) {
        const T mean = static_cast<T>(cluster_sums_.compute_mean(cluster, dimension));
        const double shift = mean - std::exchange(centres_(cluster, dimension), mean);
        squared_shift += shift * shift;
      }
    }
    return squared_shift;
  }

  /// Eq. 13-14.
  double compute_inertia() const {
    std::vector<double> sums(chunks_.chunk_count);
    AlignedVector<Batch<T>> columns(centres_.shape[0] <= kLanes<T> ? points_.dimension_count : 0);
    for (Index dimension = 0; dimension < std::ssize(columns); ++dimension)
      columns[dimension] =
          load_lanes<T>(&centres_(0, dimension), centres_.shape[0], centres_.strides[0]);
    chunks_.for_each(
        [&](Index chunk, Index begin_tile, Index end_tile) {
          double sum = 0;
          for (Index tile = begin_tile; tile < end_tile; ++tile) {
            const Batch<T> distances = columns.empty()
                                           ? compute_assigned_distances(tile)
                                           : compute_assigned_distances(tile, columns.data());
            sum += xsimd::reduce_add(points_.load_weights(tile) * distances);
          }
          sums[chunk] = sum;
        },
        !is_reversed_);
    return std::accumulate(sums.begin(), sums.end(), 0.0);
  }

 private:
  void collect_deltas() {
    for (ClusterSums& delta : chunk_deltas_) cluster_sums_.transfer_from(delta);
  }

  /// Returns the labels of a tile, with `padding` in the lanes past the last point.
  XSIMD_INLINE Batch<T> load_labels(Index tile, Batch<T> padding) const {
    const Index first_point = tile * kLanes<T>;
    if (first_point + kLanes<T> <= points_.point_count) return load_as<T>(labels_ + first_point);
    T lanes[kLanes<T>];
    padding.store_unaligned(lanes);
    for (Index point = first_point; point < points_.point_count; ++point)
      lanes[point - first_point] = labels_[point];
    return Batch<T>::load_unaligned(lanes);
  }

  bool assign_chunk(const NearestCentreClassifier<T>& classify, Index begin_tile, Index end_tile,
                    ClusterSums& deltas) {
    constexpr Index kMaxBlockLength = 32;
    const Index block_length = std::clamp<Index>(128 / points_.dimension_count, 1, kMaxBlockLength);
    const ScratchBuffer<T> point_rows(kLanes<T> * (points_.dimension_count + kLanes<T>));
    // The two halves are read concurrently, as two sequential streams that the hardware can
    // prefetch. If the tile count is odd, they overlap by one tile.
    const Index offset = (end_tile - begin_tile) / 2, half_end = end_tile - offset;
    bool has_changed = false;
    for (Index first_tile = begin_tile; first_tile < half_end; first_tile += block_length) {
      if (first_tile % 512 < block_length) check_interrupt();
      // The changed tiles are listed without a branch, which would often be mispredicted.
      Batch<T> new_labels[kTilesPerIteration * kMaxBlockLength];
      Index changed_tiles[kTilesPerIteration * kMaxBlockLength], changed_count = 0;
      for (Index tile = first_tile; tile < std::min(first_tile + block_length, half_end); ++tile) {
        const auto labels = classify({points_.get_tile(tile), points_.get_tile(tile + offset)});
        unroll_loop<kTilesPerIteration>([&](Index half) UWSEP_INLINE_LAMBDA {
          const Index index = tile + half * offset;
          new_labels[changed_count] = labels[half];
          changed_tiles[changed_count] = index;
          changed_count += xsimd::any(labels[half] != load_labels(index, labels[half]));
        });
      }
      for (Index index = 0; index < changed_count; ++index)
        update_labels(changed_tiles[index], new_labels[index], deltas, point_rows.get());
      has_changed |= changed_count > 0;
    }
    return has_changed;
  }

  XSIMD_INLINE void update_labels(Index tile, Batch<T> labels, ClusterSums& deltas, T* point_rows) {
    auto changed_lanes = (labels != load_labels(tile, labels)).mask();
    T lanes[kLanes<T>];
    labels.store_unaligned(lanes);
    // If many points change cluster, transposing the tile to rows first vectorises their sums.
    const bool use_row_layout = points_.dimension_count >= 8 && std::popcount(changed_lanes) > 3;
    const Index stride = points_.dimension_count + kLanes<T>;
    if (use_row_layout) {
      unload_tile<T>(
          kLanes<T>, points_.dimension_count,
          [values_by_dimension = points_.get_tile(tile)](Index dimension) {
            return values_by_dimension[dimension];
          },
          [=](Index row, Index dimension, Batch<T> values, Index) {
            values.store_unaligned(point_rows + row * stride + dimension);
          });
    }
    for (; changed_lanes != 0; changed_lanes &= changed_lanes - 1) {
      const Index lane = std::countr_zero(changed_lanes), point = tile * kLanes<T> + lane;
      const auto label = static_cast<Label>(lanes[lane]);
      // NOLINTNEXTLINE(bugprone-signed-char-misuse): an unassigned point has the label -1
      const Index previous_label = std::exchange(labels_[point], label);
      if (use_row_layout) {
        deltas.move_point<1>(point_rows + lane * stride, points_.get_weight(point), previous_label,
                             label);
      } else {
        deltas.move_point<kLanes<T>>(points_.get_coordinates(point), points_.get_weight(point),
                                     previous_label, label);
      }
    }
  }

  /// Returns the squared distances from a tile's points to their assigned centres.
  Batch<T> compute_assigned_distances(Index tile) const {
    const Batch<T> labels = load_labels(tile, T(0));
    Batch<T> distances(0);
    for (auto remaining_lanes = (labels == labels).mask(); remaining_lanes != 0;) {
      const T label = labels.get(std::countr_zero(remaining_lanes));
      const T* centre = &centres_(static_cast<Index>(label), 0);
      distances = xsimd::select(labels == label, points_.compute_squared_distances(tile, centre),
                                distances);
      remaining_lanes &= ~(labels == label).mask();
    }
    return distances;
  }

  /// Overload for centres that fit one vector for each dimension, which the labels then permute.
  XSIMD_INLINE Batch<T> compute_assigned_distances(Index tile, const Batch<T>* columns) const {
    const auto indices = xsimd::bitwise_cast<xsimd::as_unsigned_integer_t<T>>(
        xsimd::to_int(load_labels(tile, T(0))));
    const Batch<T>* coordinates = points_.get_tile(tile);
    Batch<T> distances(0);
    for (Index dimension = 0; dimension < points_.dimension_count; ++dimension) {
      prefetch(coordinates + dimension, kPrefetchBytes);
      const Batch<T> difference =
          coordinates[dimension] - xsimd::swizzle(columns[dimension], indices);
      distances += difference * difference;
    }
    return distances;
  }

  /// Moves to each empty cluster the point farthest from its centre, among clusters with more than
  /// one member.
  void relocate_empty_clusters() {
    std::vector<T> distances;
    for (Index cluster = 0; cluster < centres_.shape[0]; ++cluster) {
      if (cluster_sums_.get_member_count(cluster) > 0) continue;
      if (distances.empty()) {
        distances.resize(points_.tile_count * kLanes<T>);
        for (Index tile = 0; tile < points_.tile_count; ++tile) {
          compute_assigned_distances(tile).store_unaligned(&distances[tile * kLanes<T>]);
        }
      }
      Index farthest_point = -1;
      for (Index point = 0; point < points_.point_count; ++point) {
        if (distances[point] > (farthest_point < 0 ? 0 : distances[farthest_point]) &&
            points_.get_weight(point) > 0 && cluster_sums_.get_member_count(labels_[point]) > 1) {
          farthest_point = point;
        }
      }
      if (farthest_point < 0) return;  // fewer distinct points than clusters
      cluster_sums_.move_point<kLanes<T>>(points_.get_coordinates(farthest_point),
                                          points_.get_weight(farthest_point),
                                          std::exchange(labels_[farthest_point], cluster), cluster);
      check_interrupt();
    }
  }

  const PointTiles<T>& points_;
  View<T, 2> centres_;
  Label* labels_;
  ChunkPartition chunks_;
  ClusterSums cluster_sums_;
  std::vector<ClusterSums> chunk_deltas_;
  bool is_reversed_ = true;
};

template <class T, class Label>
std::pair<double, Index> run_iterations(const PointTiles<T>& points, Index max_iter,
                                        double tolerance, View<T, 2> centres, Label* labels) {
  LloydSolver<T, Label> solver(points, centres, labels);
  Index iteration_count = 0;
  while (iteration_count < max_iter) {
    const double squared_shift = solver.update_centres();
    ++iteration_count;
    const bool changed = solver.assign_labels();
    if (squared_shift <= tolerance) break;
    if (!changed) {
      iteration_count =
          std::min(iteration_count + 1, max_iter);  // scikit-learn counts this last search
      break;
    }
  }
  return {solver.compute_inertia(), iteration_count};
}

}  // namespace

template <class T>
std::pair<double, Index> run_lloyd(View<const T, 3> packed, View<const T, 1> weights,
                                   Index max_iter, double tolerance, View<T, 2> centres,
                                   View<std::int32_t, 1> labels) {
  const PointTiles<T> points(packed, weights);
  check_positive(centres.shape[0], "cluster_count");
  check_contiguous_shape(centres, "centres", {centres.shape[0], points.dimension_count});
  check_contiguous_shape(labels, "labels", {points.point_count});
  if (centres.shape[0] > std::numeric_limits<std::int8_t>::max())
    return run_iterations(points, max_iter, tolerance, centres, labels.data);
  const ScratchBuffer<std::int8_t> byte_labels(points.point_count);
  const auto result = run_iterations(points, max_iter, tolerance, centres, byte_labels.get());
  ChunkPartition(points.point_count, 1).for_each([&](Index, Index begin, Index end) {
    std::copy(&byte_labels[begin], &byte_labels[end], labels.data + begin);
  });
  return result;
}

template <class T>
bool find_nearest_centres(View<const T, 2> points, View<const T, 1> origin,
                          View<const T, 2> centres, View<std::int32_t, 1> labels) {
  const Index point_count = points.shape[0], dimension_count = points.shape[1];
  check_positive(dimension_count, "dimension_count");
  check_shape(centres, "centres", {centres.shape[0], dimension_count});
  check_shape(origin, "origin", {dimension_count});
  check_contiguous_shape(labels, "labels", {point_count});
  const NearestCentreClassifier<T> classify(centres);
  std::atomic<bool> all_finite{true};
  ChunkPartition(ceil_div(point_count, kLanes<T>), dimension_count)
      .for_each([&](Index, Index begin_tile, Index end_tile) {
        const ScratchBuffer<Batch<T>> tiles(kTilesPerIteration * dimension_count);
        Batch<T> nan_if_not_finite(0);
        for (Index tile = begin_tile; tile < end_tile; tile += kTilesPerIteration) {
          // If the tile count is odd, the last tile is paired with itself.
          const Index first_points[] = {tile * kLanes<T>,
                                        std::min(tile + 1, end_tile - 1) * kLanes<T>};
          for (Index half = 0; half < kTilesPerIteration; ++half)
            load_points(points, first_points[half], origin, &tiles[half * dimension_count]);
          for (Index index = 0; index < kTilesPerIteration * dimension_count; ++index)
            nan_if_not_finite |= tiles[index] * T(0);
          const auto tile_labels =
              classify({&tiles[0], &tiles[dimension_count]},
                       {&points(first_points[1], 0),
                        &points(std::min(first_points[1] + kLanes<T>, point_count - 1), 0)});
          for (Index half = 0; half < kTilesPerIteration; ++half)
            store_labels(tile_labels[half], &labels(first_points[half]),
                         point_count - first_points[half]);
        }
        if (xsimd::any(xsimd::isnan(nan_if_not_finite))) all_finite = false;
      });
  return all_finite;
}

#define UWSEP_INSTANTIATE(T)                                                                     \
  template std::pair<double, Index> run_lloyd(View<const T, 3>, View<const T, 1>, Index, double, \
                                              View<T, 2>, View<std::int32_t, 1>);                \
  template bool find_nearest_centres(View<const T, 2>, View<const T, 1>, View<const T, 2>,       \
                                     View<std::int32_t, 1>)
UWSEP_INSTANTIATE(float);
UWSEP_INSTANTIATE(double);

}  // namespace uwsep
