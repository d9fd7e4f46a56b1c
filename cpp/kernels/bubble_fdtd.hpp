#pragma once

#include <cstdint>
#include <vector>

#include "support/view.hpp"

namespace uwsep {

/// The propagation of one signal along a line of cells. Time is in steps, and pressure in units of
/// γP₀.
template <class T>
struct FdtdLine {
  View<const T, 1> source;     ///< The pressure applied to cell 0 at each step.
  bool is_transparent;         ///< Add `source` to the pressure, so that reflections pass.
  View<const T, 1> coupling;   ///< μ for each cell, extended with the end values.
  double courant_number;       ///< cτ/h
  double time_step;            ///< ω₀τ
  double damping;              ///< δ
  double inertia;              ///< The factor on w_tt that cancels the grid's dispersion.
  double heat_capacity_ratio;  ///< γ
  View<const std::int64_t, 1> probe_cells;  ///< The cells to record, in ascending order.
  View<const std::int64_t, 1> start_steps;  ///< The first recorded step of each probe.
  View<T, 2> probe_signals;                 ///< Output, (probes, source steps).
};

/// Integrates equations 5–6 of Song et al. on each line. Returns, for each line, whether the bubble
/// volumes stayed in the model's valid range.
template <class T>
std::vector<bool> run_bubble_fdtd(const std::vector<FdtdLine<T>>& lines);

}  // namespace uwsep
