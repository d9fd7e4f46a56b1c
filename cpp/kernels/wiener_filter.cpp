#include <algorithm>
#include <utility>
#include <vector>

#include "kernels/arrays.hpp"
#include "kernels/steered_components.hpp"
#include "support/checks.hpp"
#include "support/parallel.hpp"

namespace uwsep {
namespace {

using namespace lanes;

constexpr float kSourceSmoothing = 0.5F;  // exponential smoothing coefficient, per frame
constexpr float kBackgroundSmoothing = 0.9F;
constexpr float kInitialBackgroundFraction = 0.01F;  // relative to a source's initial power
constexpr float kPriorFrames = 3.0F;                 // weight of the prior coherence, in frames
constexpr int kWarmupIterations = 2;                 // iterations before the coherence adapts
constexpr float kDiagonalLoading = 1e-5F;            // as a fraction of the trace
constexpr float kMinPowerFraction = 1e-7F;
constexpr float kMinPower = 1e-15F;

enum class Step : char { kPowers, kPowersAndCoherence, kFilter };

class WienerFilterEstimator {
 public:
  WienerFilterEstimator(Spectrum spectrum, View<const float, 3> phase_cycles,
                        View<const float, 4> coherence, View<std::complex<float>, 3> sources)
      : spectrum_(spectrum), phase_cycles_(phase_cycles), prior_(coherence), output_(sources) {}

  void run_iterations(int n_iter) {
    for (FloatBatch* power : {power_, next_power_}) {
      for (const Index tile : {Index{-1}, tile_count_})
        std::fill_n(power + get_power_index(tile, 0), frame_count_ * component_count_,
                    FloatBatch(0.0F));
    }
    parallel_for(tile_count_, [&](Index tile) { initialise_tile(tile); });
    for (int iteration = 0; iteration <= n_iter; ++iteration) {
      std::swap(power_, next_power_);
      const bool adapts_coherence = iteration >= kWarmupIterations && iteration < n_iter - 1;
      const Step step = iteration == n_iter ? Step::kFilter
                        : adapts_coherence  ? Step::kPowersAndCoherence
                                            : Step::kPowers;
      parallel_for(tile_count_, [&](Index tile) {
        if (channel_count_ == 2) return update_tile<2>(tile, step);
        if (channel_count_ == 3) return update_tile<3>(tile, step);
        if (channel_count_ == 4) return update_tile<4>(tile, step);
        if (channel_count_ == 6) return update_tile<6>(tile, step);
        update_tile<0>(tile, step);
      });
    }
  }

 private:
  /// Powers are (tiles, frames, components, lanes), with one tile of zero padding at each end.
  Index get_power_index(Index tile, Index frame) const {
    return ((tile + 1) * frame_count_ + frame) * component_count_;
  }

  Complex* get_coherence(Index tile, Index component) {
    return &coherence_[(tile * component_count_ + component) * channel_count_ * channel_count_];
  }

  FloatBatch load_prior(Index tile, Index component, Index i, Index j) const {
    const Index first_bin = tile * kLaneCount;
    const FloatBatch prior_values =
        load_lanes(&prior_(component, i, j, first_bin), bin_count_ - first_bin);
    return xsimd::select(get_valid_bin_mask(tile), prior_values, FloatBatch(i == j ? 1.0F : 0.0F));
  }

  static FloatBatch get_bin_indices(Index tile) {
    std::array<float, kLaneCount> indices{};
    for (Index lane = 0; lane < kLaneCount; ++lane) indices[lane] = tile * kLaneCount + lane;
    return FloatBatch::load_unaligned(indices.data());
  }

  FloatBatch::batch_bool_type get_valid_bin_mask(Index tile) const {
    return get_bin_indices(tile) < FloatBatch(bin_count_);
  }

  void initialise_tile(Index tile) {
    for (Index component = 0; component < component_count_; ++component) {
      for (Index entry = 0; entry < channel_count_ * channel_count_; ++entry) {
        get_coherence(tile, component)[entry].re =
            load_prior(tile, component, entry / channel_count_, entry % channel_count_);
      }
    }
    for (Index frame = 0; frame < frame_count_; ++frame) {
      FloatBatch energy(0.0F);
      for (Index m = 0; m < channel_count_; ++m) {
        const Complex value =
            load_complex(&spectrum_(m, frame, tile * kLaneCount), bin_count_ - tile * kLaneCount);
        packed_[(tile * frame_count_ + frame) * channel_count_ + m] = value;
        energy += norm(value);
      }
      for (Index component = 0; component < component_count_; ++component) {
        const float power_fraction =
            (component < source_count_ ? 1.0F : kInitialBackgroundFraction) /
            (source_count_ * channel_count_);
        next_power_[get_power_index(tile, frame) + component] = energy * power_fraction;
      }
    }
    smooth_over_time(tile);
  }

  void smooth_over_time(Index tile) {
    const auto valid_mask = get_valid_bin_mask(tile);
    const Index component_count = component_count_, source_count = source_count_;
    const auto smooth_frame = [=](FloatBatch* power, const FloatBatch* previous) {
      for (Index component = 0; component < component_count; ++component) {
        const float smoothing = component < source_count ? kSourceSmoothing : kBackgroundSmoothing;
        power[component] =
            xsimd::fma(previous[component], FloatBatch(smoothing),
                       (power[component] & xsimd::bitwise_cast(valid_mask)) * (1.0F - smoothing));
      }
    };
    FloatBatch *first = next_power_ + get_power_index(tile, 0),
               *last = next_power_ + get_power_index(tile, frame_count_ - 1);
    for (Index component = 0; component < component_count; ++component)
      first[component] &= xsimd::bitwise_cast(valid_mask);
    for (FloatBatch* power = first; power < last; power += component_count)
      smooth_frame(power + component_count, power);
    for (FloatBatch* power = last; power > first; power -= component_count)
      smooth_frame(power - component_count, power);
  }

  /// Returns `*power`, smoothed with the two adjacent bins. Adjacent tiles are `stride` apart.
  XSIMD_INLINE static FloatBatch smooth_over_frequency(const FloatBatch* power, Index stride) {
    const auto* values = reinterpret_cast<const float*>(power);
    const auto is_first_lane = FloatBatch::batch_bool_type::from_mask(1);
    const auto is_last_lane =
        FloatBatch::batch_bool_type::from_mask(1U << static_cast<unsigned>(kLaneCount - 1));
    const FloatBatch lower =
        xsimd::select(is_first_lane, FloatBatch(values[-stride * kLaneCount + kLaneCount - 1]),
                      FloatBatch::load_unaligned(values - 1));
    const FloatBatch upper = xsimd::select(is_last_lane, FloatBatch(values[stride * kLaneCount]),
                                           FloatBatch::load_unaligned(values + 1));
    return *power * 0.5F + (lower + upper) * 0.25F;
  }

  template <int StaticSize>
  void update_tile(Index tile, Step step) {
    constexpr int kStaticEntryCount = StaticSize * StaticSize;
    const Index size = StaticSize > 0 ? StaticSize : channel_count_, entry_count = size * size;
    const Index component_count = component_count_, source_count = source_count_;
    const Index tile_stride = frame_count_ * component_count;
    const Index adapted_count = step == Step::kPowersAndCoherence ? source_count : 0;
    SteeredComponents<StaticSize> components(get_coherence(tile, 0), component_count, source_count,
                                             size);
    const ScratchBuffer<FloatBatch> fraction_buffer(component_count);
    FloatBatch* power_fractions = fraction_buffer.get();
    AlignedVector<FloatBatch> effective_counts(source_count, FloatBatch(0.0F));
    auto inverse = create_workspace<kStaticEntryCount>(entry_count);
    auto packed_inverse = create_workspace<kStaticEntryCount, FloatBatch>(entry_count);
    auto packed_product = create_workspace<kStaticEntryCount, FloatBatch>(entry_count);
    auto column = create_workspace<StaticSize>(size);
    auto whitened = create_workspace<StaticSize>(size);
    const auto for_each_entry = [entry_count](auto function) UWSEP_INLINE_LAMBDA {
      for_each_index<kStaticEntryCount>(entry_count, function);
    };

    for (Index frame = 0; frame < frame_count_; ++frame) {
      for (Index source = 0; source < source_count; ++source) {
        if (has_delay_changed_[frame * source_count + source])
          components.steer_source(source, phase_cycles_[source], frame, get_bin_indices(tile));
      }
      const Complex* observed = &packed_[(tile * frame_count_ + frame) * size];
      const FloatBatch* power = power_ + get_power_index(tile, frame);
      FloatBatch* next_power = next_power_ + get_power_index(tile, frame);
      FloatBatch energy(0.0F), total_power(0.0F);
      for (Index m = 0; m < size; ++m) energy += norm(observed[m]);
      const FloatBatch min_power = energy * kMinPowerFraction + kMinPower;
      for (Index component = 0; component < component_count; ++component) {
        power_fractions[component] =
            smooth_over_frequency(power + component, tile_stride) + min_power;
        total_power += power_fractions[component];
      }
      // Normalising by the total power keeps every product within the range of float.
      const FloatBatch inverse_total = 1.0F / total_power;
      for (Index component = 0; component < component_count; ++component)
        power_fractions[component] *= inverse_total;

      components.compute_mixture(power_fractions, inverse);
      FloatBatch trace = inverse[0].re;
      for (Index i = 1; i < size; ++i) trace += inverse[i * size + i].re;
      const FloatBatch loading = trace * kDiagonalLoading;
      for (Index i = 0; i < size; ++i) inverse[i * size + i].re += loading;
      invert_hermitian<StaticSize>(inverse, column, size, loading);
      for_each_index<StaticSize>(size, [&](Index i) UWSEP_INLINE_LAMBDA {
        whitened[i] = multiply_hermitian_row<StaticSize>(inverse, size, i, observed);
      });

      if (step == Step::kFilter) {
        for (Index source = 0; source < source_count; ++source) {
          store_complex(components.multiply_first_row(source, whitened) * power_fractions[source],
                        &output_(source, frame, tile * kLaneCount), bin_count_ - tile * kLaneCount);
        }
        continue;
      }

      // With halved diagonals, a dot product of packed matrices is half the trace of their product.
      for_each_index<StaticSize>(size, [&](Index i) UWSEP_INLINE_LAMBDA {
        column[i] = whitened[i] * inverse_total;
        packed_product[i * size + i] = multiply_conjugate(column[i], whitened[i]).re * 0.5F;
        packed_inverse[i * size + i] = inverse[i * size + i].re * 0.5F;
      });
      for_each_lower_entry<StaticSize>(size, [&](Index i, Index j) UWSEP_INLINE_LAMBDA {
        set_packed_entry(packed_product.data(), size, i, j,
                         multiply_conjugate(column[i], whitened[j]));
        set_packed_entry(packed_inverse.data(), size, i, j, inverse[i * size + j]);
      });
      for (Index component = 0; component < component_count; ++component) {
        const FloatBatch* covariance = components.get_covariance(component);
        FloatBatch numerators[2] = {0.0F, 0.0F}, denominators[2] = {0.0F, 0.0F};
        for_each_entry([&](Index entry) UWSEP_INLINE_LAMBDA {  // alternating hides the latency
          numerators[0] += covariance[entry] * packed_product[entry];
          denominators[0] += covariance[entry] * packed_inverse[entry];
          std::swap(numerators[0], numerators[1]);
          std::swap(denominators[0], denominators[1]);
        });
        const FloatBatch denominator = denominators[0] + denominators[1];
        if (component < adapted_count)
          effective_counts[component] += denominator * 2.0F * power_fractions[component];
        // The multiplicative update, clamped to 100 times the bin's observed energy.
        const FloatBatch ratio = xsimd::max(numerators[0] + numerators[1], FloatBatch(0.0F)) /
                                 xsimd::max(denominator, FloatBatch(kDiagonalLoading));
        next_power[component] =
            xsimd::min(power_fractions[component] * total_power * ratio, energy * 100.0F);
      }
      if (adapted_count == 0) continue;
      for_each_entry([&](Index entry)
                         UWSEP_INLINE_LAMBDA { packed_product[entry] -= packed_inverse[entry]; });
      for (Index source = 0; source < adapted_count; ++source)
        components.add_gradient(source, packed_product, power_fractions[source]);
    }
    if (step != Step::kFilter) smooth_over_time(tile);
    for (Index source = 0; source < adapted_count; ++source)
      adapt_coherence(tile, source, components.collect_gradient(source), effective_counts[source]);
  }

  /// Returns, as (frames, sources), whether any delay differs from the previous frame's.
  std::vector<char> find_delay_changes() const {
    std::vector<char> has_changed(frame_count_ * source_count_);
    for (Index index = 0; index < std::ssize(has_changed); ++index) {
      const Index frame = index / source_count_, source = index % source_count_;
      for (Index m = 0; m < channel_count_ && !has_changed[index]; ++m)
        has_changed[index] =
            frame == 0 || phase_cycles_(source, m, frame) != phase_cycles_(source, m, frame - 1);
    }
    return has_changed;
  }

  /// One expectation-maximisation step, C + C G C / count, regularised towards the prior coherence.
  ///
  /// It is computed as L (count + L^H G L) L^H, where C = L L^H. At wavelengths far longer than the
  /// array, C is nearly singular, and the direct product rounds to an indefinite matrix.
  void adapt_coherence(Index tile, Index source, const Complex* gradient,
                       FloatBatch effective_count) {
    const Index size = channel_count_;
    Complex* coherence = get_coherence(tile, source);
    const AlignedVector<Complex> factor = compute_cholesky_factor(coherence, size);
    AlignedVector<Complex> adjoint(size * size);
    for (Index i = 0; i < size * size; ++i) adjoint[i] = conj(factor[i % size * size + i / size]);
    AlignedVector<Complex> inner_matrix = compute_congruence(adjoint.data(), gradient, size);
    effective_count = xsimd::max(effective_count, FloatBatch(0.0F));
    for (Index i = 0; i < size; ++i) inner_matrix[i * size + i].re += effective_count;
    AlignedVector<Complex> updated = compute_congruence(factor.data(), inner_matrix.data(), size);
    const FloatBatch inverse_count = 1.0F / (effective_count + kPriorFrames);
    for (Index i = 0; i < size; ++i) {
      updated[i * size + i].im = FloatBatch(0.0F);
      for (Index j = 0; j <= i; ++j) {
        updated[i * size + j].re += load_prior(tile, source, i, j) * kPriorFrames;
        updated[i * size + j] = updated[i * size + j] * inverse_count;
      }
    }
    // Skips the update in the rare bins where rounding still makes the result indefinite.
    const auto is_positive_definite =
        compute_cholesky_factor(updated.data(), size).back().re > 0.0F;
    for (Index index = 0; index < size * size; ++index) {
      coherence[index] = select(is_positive_definite, updated[index], coherence[index]);
    }
  }

  Spectrum spectrum_;
  View<const float, 3> phase_cycles_;
  View<const float, 4> prior_;
  View<std::complex<float>, 3> output_;
  Index channel_count_ = spectrum_.shape[0];
  Index frame_count_ = spectrum_.shape[1];
  Index bin_count_ = spectrum_.shape[2];
  Index source_count_ = phase_cycles_.shape[0];
  Index component_count_ = prior_.shape[0];
  Index tile_count_ = ceil_div(bin_count_, kLaneCount);
  std::vector<char> has_delay_changed_ = find_delay_changes();
  ScratchBuffer<Complex> packed_{tile_count_ * frame_count_ * channel_count_};
  AlignedVector<Complex> coherence_ =
      AlignedVector<Complex>(tile_count_ * component_count_ * channel_count_ * channel_count_);
  ScratchBuffer<FloatBatch> power_storage_{2 * get_power_index(tile_count_ + 1, 0)};
  FloatBatch* power_ = power_storage_.get();
  FloatBatch* next_power_ = power_ + get_power_index(tile_count_ + 1, 0);
};

}  // namespace

void apply_wiener_filter(Spectrum spectrum, View<const float, 3> phase_cycles,
                         View<const float, 4> coherence, int n_iter,
                         View<std::complex<float>, 3> sources) {
  const auto [channel_count, frame_count, bin_count] = spectrum.shape;
  const Index source_count = sources.shape[0];
  check_positive(spectrum.size(), "the size of spectrum");
  check_contiguous(spectrum, "spectrum");
  check_range(source_count, "source_count", 1, coherence.shape[0]);
  check_contiguous_shape(sources, "sources", {source_count, frame_count, bin_count});
  check_shape(phase_cycles, "phase_cycles", {source_count, channel_count, frame_count});
  check_contiguous_shape(coherence, "coherence",
                         {coherence.shape[0], channel_count, channel_count, bin_count});
  check_non_negative(n_iter, "n_iter");
  WienerFilterEstimator(spectrum, phase_cycles, coherence, sources).run_iterations(n_iter);
}

}  // namespace uwsep
