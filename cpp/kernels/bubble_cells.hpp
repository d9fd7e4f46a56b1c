#pragma once

// One time step of a range of cells.
//
// Equation 5 is integrated once over time, which gives a pair of updates: for the pressure and for
// the flow between cells. With equation 6 written for the change in volume, every update adds a
// small increment, so float32 stays accurate over millions of steps. Volume is stored as w/3 and
// pressure as (ω₀τ)² q/3, which saves two multiplications per cell.

#include <array>
#include <type_traits>

#include "support/simd.hpp"

namespace uwsep::bubble {

/// The thickness of the perfectly matched layer at each end, in cells.
inline constexpr Index kAbsorberCells = 64;

template <class T>
struct CellFields {
  T* pressure;
  T* flow;  ///< Between a cell and the next.
  T* volume;
  T* volume_change;  ///< The change in volume during the previous step.
  T* coupling;       ///< μ (ω₀τ)², or null if it is uniform.
};

template <class T>
struct Coefficients {
  Batch<T> courant_squared, coupling, quadratic, stiffness, friction, inertia;
};

/// A perfectly matched layer. Each step multiplies a field by `decay`, and its increment by `gain`.
template <class T>
struct Absorber {
  alignas(64) std::array<T, kAbsorberCells> flow_decay, flow_gain, mass_decay, mass_gain;

  /// `cells_per_step` is the speed of sound. The loss increases with the cell index if `is_outlet`.
  Absorber(double cells_per_step, bool is_outlet) {
    const auto compute_factors = [&](double position, T& decay, T& gain) {
      const double depth =
          (is_outlet ? position + 0.5 : kAbsorberCells - 0.5 - position) / kAbsorberCells;
      const double half_loss = 0.25 * cells_per_step * depth * depth * depth;
      decay = static_cast<T>((1 - half_loss) / (1 + half_loss));
      gain = static_cast<T>(1 / (1 + half_loss));
    };
    for (Index cell = 0; cell < kAbsorberCells; ++cell) {
      compute_factors(cell, mass_decay[cell], mass_gain[cell]);
      compute_factors(cell + 0.5, flow_decay[cell], flow_gain[cell]);
    }
  }
};

struct ShiftedLaneIndices {
  static constexpr unsigned get(unsigned lane, unsigned lane_count) {
    return lane + lane_count - 1;
  }
};

/// Returns the last lane of `previous`, followed by all lanes of `values` except the last.
template <class T>
inline Batch<T> shift_lanes(Batch<T> previous, Batch<T> values) {
#if XSIMD_WITH_AVX2 && !XSIMD_WITH_AVX512F  // xsimd uses two permutations across the halves
  const auto current = xsimd::bitwise_cast<int>(values);
  const __m256i middle =
      _mm256_permute2x128_si256(xsimd::bitwise_cast<int>(previous), current, 0x21);
  return xsimd::bitwise_cast<T>(Batch<int>(_mm256_alignr_epi8(current, middle, 16 - sizeof(T))));
#else
  using Lane = xsimd::as_unsigned_integer_t<T>;
  return xsimd::shuffle(previous, values, xsimd::make_batch_constant<Lane, ShiftedLaneIndices>());
#endif
}

/// Advances cells [`begin_cell`, `end_cell`) by one time step, in place. The preceding cell must
/// already be at the new step, and the following cell still at the previous one. `absorber_start`
/// is the index of the absorber's first cell.
template <bool HasVariableCoupling, bool HasAbsorber, class T>
inline void update_cells(const CellFields<T> cells, const Coefficients<T> coefficients,
                         Index begin_cell, Index end_cell, const Absorber<T>* absorber = nullptr,
                         Index absorber_start = 0) {
  using Vector = Batch<T>;
  Vector previous_flow(cells.flow[begin_cell - 1]);
  for (Index cell = begin_cell; cell < end_cell; cell += kLanes<T>) {
    const Vector pressure = Vector::load_aligned(cells.pressure + cell);
    const Vector volume = Vector::load_aligned(cells.volume + cell);
    const Vector coupling =
        HasVariableCoupling ? Vector::load_aligned(cells.coupling + cell) : coefficients.coupling;
    const Vector pressure_gradient = Vector::load_unaligned(cells.pressure + cell + 1) - pressure;
    Vector volume_change = Vector::load_aligned(cells.volume_change + cell);
    Vector flow = Vector::load_aligned(cells.flow + cell);

    const Vector restoring_force = xsimd::fms(
        xsimd::fms(coefficients.quadratic, volume, coefficients.stiffness), volume, pressure);
    const Vector force = xsimd::fma(xsimd::fms(Vector(0.5), volume_change, coefficients.friction),
                                    volume_change, restoring_force);
    volume_change += force / (coefficients.inertia - volume);

    Vector next_pressure;
    if constexpr (HasAbsorber) {
      const auto load_factors = [&](const auto& factors) {
        return Vector::load_aligned(&factors[cell - absorber_start]);
      };
      flow = load_factors(absorber->flow_decay) * flow +
             load_factors(absorber->flow_gain) * pressure_gradient;
      const Vector inflow =
          coefficients.courant_squared * (flow - shift_lanes(previous_flow, flow));
      const Vector mass = pressure - coupling * volume;
      next_pressure = load_factors(absorber->mass_decay) * mass +
                      load_factors(absorber->mass_gain) * inflow +
                      coupling * (volume + volume_change);
    } else {
      flow += pressure_gradient;
      const Vector inflow = flow - shift_lanes(previous_flow, flow);
      next_pressure = xsimd::fma(coupling, volume_change,
                                 xsimd::fma(coefficients.courant_squared, inflow, pressure));
    }
    previous_flow = flow;
    next_pressure.store_aligned(cells.pressure + cell);
    flow.store_aligned(cells.flow + cell);
    volume_change.store_aligned(cells.volume_change + cell);
    (volume + volume_change).store_aligned(cells.volume + cell);
  }
}

}  // namespace uwsep::bubble
