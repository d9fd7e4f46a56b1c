#include "kernels/bubble_fdtd.hpp"

#include <algorithm>
#include <cmath>
#include <deque>

#include "kernels/bubble_cells.hpp"
#include "support/checks.hpp"
#include "support/parallel.hpp"

namespace uwsep {
namespace {

using bubble::kAbsorberCells;

// Every boundary of a cell range is a multiple of this: the lane count of the widest SIMD vector.
constexpr Index kCellAlignment = 16;
// The source's cell index, counted from the outer edge of the inlet absorber.
constexpr Index kSourceCell = kAbsorberCells + kCellAlignment;
// Time steps per tile while it is in the L1 cache, and the tile's size in each field array.
constexpr Index kBlockSteps = 128;
constexpr Index kTileBytes = 6144;
// Time steps by which the window leads and trails the signal.
constexpr Index kMarginSteps = 256;
// Cell updates per line in one `parallel_for` task: a few hundredths of a second.
constexpr Index kUpdatesPerTask = 250'000'000;

constexpr Index round_up(Index value, Index multiple) {
  return ceil_div(value, multiple) * multiple;
}

/// The integration state of one line. Stores only a window of cells that moves with the signal.
template <class T>
class LineIntegrator {
 public:
  explicit LineIntegrator(const FdtdLine<T>& line)
      : line_(line),
        has_variable_coupling_(line.coupling.strides[0] != 0),
        cell_count_(round_up(kSourceCell + line.coupling.shape[0] + 1, kCellAlignment) +
                    kAbsorberCells),
        source_length_(line.source.shape[0]),
        capacity_(std::min(cell_count_,
                           round_up(source_length_ * 5 / 4 + 8 * kMarginSteps, kCellAlignment))),
        pressure_scale_(line.time_step * line.time_step / 3),
        inlet_(1 / compute_cell_travel_time(0), false),
        outlet_(1 / compute_cell_travel_time(cell_count_), true) {
    // The arrays have different page offsets, or 4K aliasing would stall a load after each store.
    const Index stride =
        (round_up((capacity_ + 2 * kCellAlignment) * sizeof(T), 4096) + 832) / sizeof(T);
    storage_.resize(stride * (has_variable_coupling_ ? 5 : 4));
    T* const base = storage_.data() + kCellAlignment;
    cells_ = {base, base + stride, base + 2 * stride, base + 3 * stride,
              has_variable_coupling_ ? base + 4 * stride : nullptr};
    const auto broadcast = [](double value) { return Batch<T>(static_cast<T>(value)); };
    const double time_step_squared = line.time_step * line.time_step;
    coefficients_ = {broadcast(line.courant_number * line.courant_number),
                     broadcast(line.coupling(0) * time_step_squared),
                     broadcast(1.5 * (line.heat_capacity_ratio + 1) * time_step_squared),
                     broadcast(time_step_squared),
                     broadcast(line.damping * line.time_step),
                     broadcast(line.inertia)};
    for (Index probe = 0; probe < line.probe_cells.shape[0]; ++probe) {
      end_step_ = std::max<Index>(end_step_, line.start_steps(probe) + source_length_);
    }
  }

  bool is_running() const { return is_valid_ && step_ < end_step_; }
  bool is_valid() const { return is_valid_; }

  void run_time_slice() {
    for (Index update_count = 0; is_running() && update_count < kUpdatesPerTask;) {
      const Index step_count = std::min(kBlockSteps, end_step_ - step_);
      move_window(step_count);
      has_variable_coupling_ ? integrate_block<true>(step_count)
                             : integrate_block<false>(step_count);
      step_ += step_count;
      update_count += step_count * (window_end_ - window_begin_ + kCellAlignment);
      is_valid_ = are_volumes_in_range();
    }
  }

 private:
  double get_coupling(Index cell) const {
    return line_.coupling(std::clamp<Index>(cell - kSourceCell, 0, line_.coupling.shape[0] - 1));
  }

  double compute_cell_travel_time(Index cell) const {
    return std::sqrt(1 + get_coupling(cell)) / line_.courant_number;
  }

  double compute_group_travel_time(Index begin_cell) const {
    if (!has_variable_coupling_) return kCellAlignment * compute_cell_travel_time(begin_cell);
    double travel_time = 0;
    for (Index cell = begin_cell; cell < begin_cell + kCellAlignment; ++cell)
      travel_time += compute_cell_travel_time(cell);
    return travel_time;
  }

  /// Advances the window. The signal has not reached the cells ahead of it, and the cells behind it
  /// cannot affect any probe before its recording ends.
  void move_window(Index step_count) {
    const auto advance_edge = [&](Index& edge, double& travel_time, Index limit, Index time) {
      for (; edge < limit && travel_time < time; edge += kCellAlignment) {
        if (edge >= kSourceCell) travel_time += compute_group_travel_time(edge);
      }
    };
    const Index previous_window_end = window_end_;
    advance_edge(window_begin_, begin_travel_time_, previous_window_end,
                 step_ - source_length_ - kMarginSteps);
    advance_edge(window_end_, end_travel_time_, std::min(cell_count_, window_begin_ + capacity_),
                 step_ + step_count + kMarginSteps);
    if (window_end_ - first_stored_cell_ > capacity_) {
      for (T* array :
           {cells_.pressure, cells_.flow, cells_.volume, cells_.volume_change, cells_.coupling}) {
        if (array == nullptr) continue;
        T* const end = std::copy(array + window_begin_ - first_stored_cell_ - 1,
                                 array + previous_window_end - first_stored_cell_, array - 1);
        std::fill(end, array + capacity_, T{0});
      }
      first_stored_cell_ = window_begin_;
    }
    for (Index cell = previous_window_end; has_variable_coupling_ && cell < window_end_; ++cell) {
      cells_.coupling[cell - first_stored_cell_] =
          static_cast<T>(get_coupling(cell) * 3 * pressure_scale_);
    }
  }

  /// Time skewing: each tile shifts back by one vector per step, so its inputs are already
  /// computed.
  template <bool HasVariableCoupling>
  void integrate_block(Index step_count) {
    constexpr Index kTileCells = kTileBytes / sizeof(T);
    for (Index tile_start = window_begin_; tile_start < window_end_ + (step_count - 1) * kLanes<T>;
         tile_start += kTileCells) {
      for (Index step = 0; step < step_count; ++step) {
        const Index start = tile_start - step * kLanes<T>;
        const Index begin_cell = std::max(start, window_begin_),
                    end_cell = std::min(start + kTileCells, window_end_);
        if (begin_cell >= end_cell) continue;
        update_range<HasVariableCoupling>(begin_cell, end_cell);
        if (begin_cell <= kSourceCell && kSourceCell < end_cell) apply_source(step_ + step);
        record_probes(begin_cell, end_cell, step_ + step);
      }
    }
  }

  template <bool HasVariableCoupling>
  void update_range(Index begin_cell, Index end_cell) {
    const Index outlet_start = cell_count_ - kAbsorberCells;
    const Index interior_begin =
        std::clamp(kAbsorberCells, begin_cell, end_cell) - first_stored_cell_;
    const Index interior_end = std::clamp(outlet_start, begin_cell, end_cell) - first_stored_cell_;
    begin_cell -= first_stored_cell_;
    end_cell -= first_stored_cell_;
    if (begin_cell < interior_begin) {
      bubble::update_cells<HasVariableCoupling, true>(cells_, coefficients_, begin_cell,
                                                      interior_begin, &inlet_, -first_stored_cell_);
    }
    bubble::update_cells<HasVariableCoupling, false>(cells_, coefficients_, interior_begin,
                                                     interior_end);
    if (interior_end < end_cell) {
      bubble::update_cells<HasVariableCoupling, true>(cells_, coefficients_, interior_end, end_cell,
                                                      &outlet_, outlet_start - first_stored_cell_);
    }
  }

  void apply_source(Index step) {
    T& pressure = cells_.pressure[kSourceCell - first_stored_cell_];
    const T source_pressure =
        step < source_length_ ? static_cast<T>(line_.source(step) * pressure_scale_) : 0;
    pressure = line_.is_transparent ? pressure + source_pressure : source_pressure;
  }

  void record_probes(Index begin_cell, Index end_cell, Index step) {
    const auto* const begin = line_.probe_cells.data;
    const auto* const end = begin + line_.probe_cells.shape[0];
    for (const auto* cell = std::lower_bound(begin, end, begin_cell - kSourceCell);
         cell < end && *cell + kSourceCell < end_cell; ++cell) {
      const Index probe = cell - begin, sample = step - line_.start_steps(probe);
      if (sample < 0 || sample >= source_length_) continue;
      line_.probe_signals(probe, sample) = static_cast<T>(
          cells_.pressure[*cell + kSourceCell - first_stored_cell_] / pressure_scale_);
    }
  }

  /// Returns false if a volume is near zero, twice the model's maximum, or NaN: the run has
  /// diverged.
  bool are_volumes_in_range() const {
    auto in_range = Batch<T>(0) == Batch<T>(0);
    for (Index cell = window_begin_; cell < window_end_; cell += kLanes<T>) {
      const auto volume = Batch<T>::load_aligned(cells_.volume + cell - first_stored_cell_);
      in_range = in_range & (volume > Batch<T>(-0.95 / 3)) & (volume < Batch<T>(2.0 / 3));
    }
    return xsimd::all(in_range);
  }

  const FdtdLine<T>& line_;
  const bool has_variable_coupling_;
  const Index cell_count_, source_length_, capacity_;
  const double pressure_scale_;
  const bubble::Absorber<T> inlet_, outlet_;
  bubble::Coefficients<T> coefficients_;
  AlignedVector<T> storage_;
  bubble::CellFields<T> cells_;
  Index step_ = 0, end_step_ = 0;
  // The window's bounds, the travel times to them in steps, and the cell at offset 0 of the
  // storage.
  Index window_begin_ = 0, window_end_ = 0, first_stored_cell_ = 0;
  double begin_travel_time_ = 0, end_travel_time_ = 0;
  bool is_valid_ = true;
};

template <class T>
void check_line(const FdtdLine<T>& line) {
  const Index probe_count = line.probe_cells.shape[0];
  check_positive(line.coupling.shape[0], "the length of coupling");
  check_condition(line.courant_number > 0 && line.courant_number <= 1,
                  "courant_number must be in (0, 1]");
  check_condition(line.time_step > 0, "time_step must be positive");
  check_contiguous(line.probe_cells, "probe_cells");
  check_condition(std::is_sorted(line.probe_cells.data, line.probe_cells.data + probe_count),
                  "probe_cells must be sorted in ascending order");
  check_shape(line.start_steps, "start_steps", {probe_count});
  check_shape(line.probe_signals, "probe_signals", {probe_count, line.source.shape[0]});
}

}  // namespace

template <class T>
std::vector<bool> run_bubble_fdtd(const std::vector<FdtdLine<T>>& lines) {
  std::deque<LineIntegrator<T>> integrators;
  std::vector<LineIntegrator<T>*> active_integrators;
  for (const auto& line : lines) {
    check_line(line);
    active_integrators.push_back(&integrators.emplace_back(line));
  }
  // Short time slices balance the threads' load, and let the calling thread check for interrupts.
  while (!active_integrators.empty()) {
    parallel_for(std::ssize(active_integrators),
                 [&](Index index) { active_integrators[index]->run_time_slice(); });
    std::erase_if(active_integrators,
                  [](const auto* integrator) { return !integrator->is_running(); });
  }
  std::vector<bool> validity_flags;
  validity_flags.reserve(integrators.size());
  for (const auto& integrator : integrators) validity_flags.push_back(integrator.is_valid());
  return validity_flags;
}

template std::vector<bool> run_bubble_fdtd(const std::vector<FdtdLine<float>>&);
template std::vector<bool> run_bubble_fdtd(const std::vector<FdtdLine<double>>&);

}  // namespace uwsep
