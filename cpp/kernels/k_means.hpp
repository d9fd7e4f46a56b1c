#pragma once

#include <cstdint>
#include <utility>

#include "support/view.hpp"

namespace uwsep {

/// Returns the size in bytes of one SIMD vector, which holds one dimension of one tile.
Index get_vector_bytes();

/// Writes `points - origin` to `packed`, as (tiles, dimensions, lanes). Returns the variance of the
/// points, averaged over the dimensions, which is finite only if every point is.
template <class T>
double pack_points(View<const T, 2> points, View<const T, 1> origin, View<T, 3> packed);

/// Greedy k-means++. Each row of `uniform_samples` selects the candidate points for one centre, and
/// the best candidate is retained. The first centre uses only the first value of its row.
template <class T>
void seed_centres(View<const T, 3> packed, View<const T, 1> weights,
                  View<const double, 2> uniform_samples, View<T, 2> centres);

/// Runs Lloyd's algorithm (Chen et al., eq. 13-16) until no label changes or the summed squared
/// shift of the centres is at most `tolerance`. Returns the inertia and the iteration count.
template <class T>
std::pair<double, Index> run_lloyd(View<const T, 3> packed, View<const T, 1> weights,
                                   Index max_iter, double tolerance, View<T, 2> centres,
                                   View<std::int32_t, 1> labels);

/// Labels each point with the nearest of `centres + origin`. Returns whether the points are finite.
template <class T>
bool find_nearest_centres(View<const T, 2> points, View<const T, 1> origin,
                          View<const T, 2> centres, View<std::int32_t, 1> labels);

}  // namespace uwsep
