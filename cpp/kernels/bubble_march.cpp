#include "kernels/bubble_march.hpp"

#include <cmath>
#include <memory>

#include "kernels/pointwise_fft.hpp"
#include "support/checks.hpp"
#include "support/parallel.hpp"

namespace uwsep {
namespace {

/// The folded spectra of one row: the rows of `filters`, those of `weights`, and the variables.
enum Spectrum : std::uint8_t {
  kToVelocity,
  kToAcceleration,
  kTermToVolume,
  kSourceToVolume,
  kTermToBoundVolume,
  kVolumeToPressure,
  kTermToPressure,
  kHalfPropagator,
  kHalfWeight,
  kPropagator,
  kFirstWeight,
  kMiddleWeight,
  kLastWeight,
  kLinearResponse,
  kSource,
  kVolume,
  kFirstTerm,
  kSecondTerm,
  kTerm,
  kStage,
  kSpectrumCount
};
constexpr Index kFilterCount = kHalfPropagator, kWeightCount = kSource - kFilterCount;
constexpr Index kMaxCachedSize = 131'072;
// Avoids division by zero for a silent signal.
constexpr double kEnergyEpsilon = 1e-36;

/// Returns a plan from a thread-local cache, which needs no mutex that a fork could leave locked.
template <class Vector>
std::shared_ptr<const pointwise::Fft<Vector>> get_plan(Index n_fft) {
  thread_local std::vector<std::shared_ptr<const pointwise::Fft<Vector>>> cached_plans;
  for (const auto& plan : cached_plans) {
    if (plan->get_size() == n_fft) return plan;
  }
  auto plan = std::make_shared<const pointwise::Fft<Vector>>(n_fft);
  if (n_fft <= kMaxCachedSize) cached_plans.push_back(plan);
  return plan;
}

/// The FFTs of the march, and of the padded signal before and after upsampling.
template <class Vector>
struct Plans {
  std::shared_ptr<const pointwise::Fft<Vector>> march, coarse, fine;
};

/// The working memory of one row.
template <class Vector>
class RowIntegrator {
 public:
  using T = Vector::value_type;
  using Z = pointwise::Complex<Vector>;
  using Fft = pointwise::Fft<Vector>;

  RowIntegrator(const OneWayProblem<T>& problem, const Plans<Vector>& plans, Index row)
      : problem_(problem),
        fft_(*plans.march),
        coarse_fft_(*plans.coarse),
        fine_fft_(*plans.fine),
        size_(fft_.get_vector_count()),
        spectra_(kSpectrumCount * size_),
        scratch_(std::max(fft_.get_scratch_size(3), fine_fft_.get_scratch_size(2))),
        samples_(fine_fft_.get_size() + 2) {
    for (Index filter = problem.n_iter ? 0 : kSourceToVolume; filter < kFilterCount; ++filter)
      fft_.fold(&problem.filters(filter, 0), get_spectrum(filter));
    const auto weights = problem.weights[problem.weight_indices(row)];
    for (Index weight = 0; weight < kWeightCount; ++weight)
      fft_.fold(&weights(weight, 0), get_spectrum(kFilterCount + weight));
  }

  /// Upsamples `q`, and sets the forward wave at the source.
  void start_march(View<const T, 1> q) {
    std::fill_n(samples_.get(), coarse_fft_.get_size(), T(0));
    for (Index sample = 0; sample < q.shape[0]; ++sample)
      samples_[problem_.left_padding + sample] = q(sample);
    resample_samples(coarse_fft_, fine_fft_, 0.5);
    apply_taper();
    Z *source = get_spectrum(kSource), *volume = get_spectrum(kVolume), *term = get_spectrum(kTerm);
    const Z *to_volume = get_spectrum(kSourceToVolume),
            *to_bound = get_spectrum(kTermToBoundVolume);
    fft_.transform_samples(samples_.get(), scratch_.get(), source);
    for (Index i = 0; i < size_; ++i) volume[i] = source[i] * to_volume[i];
    evaluate_term(volume, term);
    for (Index i = 0; i < size_; ++i) volume[i] = volume[i] - term[i] * to_bound[i];
  }

  void load_state(View<std::complex<T>, 2> state) {
    for (const Index index : {0, 1}) fft_.fold(&state(index, 0), get_spectrum(kSource + index));
  }

  void save_state(View<std::complex<T>, 2> state) const {
    for (const Index index : {0, 1}) fft_.unfold(get_spectrum(kSource + index), &state(index, 0));
  }

  /// Runs the steps unless `aliasing_ratio` reaches its limit, and returns its new value.
  T run_steps(Index begin_step, Index end_step, T aliasing_ratio) {
    const double energy = std::max<double>(compute_energy(kSource, 0), kEnergyEpsilon);
    for (Index step = begin_step; step < end_step; ++step) {
      if (!(aliasing_ratio < problem_.max_aliasing_ratio)) break;
      advance_volume();
      if ((problem_.step_count - 1 - step) % problem_.check_interval != 0) continue;
      const double top_band_energy = compute_energy(kVolume, 3 * fft_.get_size() / 8);
      // NaN is the first argument, so that it is returned.
      aliasing_ratio = std::max(T(std::sqrt(top_band_energy / energy)), aliasing_ratio);
    }
    return aliasing_ratio;
  }

  /// Subtracts the linear response from the pressure, and downsamples the rest.
  void write_distortion(View<T, 1> distortion) {
    const Z *source = get_spectrum(kSource), *to_volume = get_spectrum(kSourceToVolume),
            *response = get_spectrum(kLinearResponse), *volume = get_spectrum(kVolume),
            *volume_gain = get_spectrum(kVolumeToPressure),
            *term_gain = get_spectrum(kTermToPressure);
    Z* const term = get_spectrum(kTerm);
    evaluate_term(volume, term);
    for (Index i = 0; i < size_; ++i) {
      const Z excess = volume[i] - response[i] * (source[i] * to_volume[i]);
      term[i] = (excess * volume_gain[i]).add_product(term[i], term_gain[i]);
    }
    fft_.synthesise_samples(term, scratch_.get(), samples_.get());
    apply_taper();
    std::fill(&samples_[fft_.get_size()], &samples_[fine_fft_.get_size()], T(0));
    resample_samples(fine_fft_, coarse_fft_, 2);
    for (Index sample = 0; sample < distortion.shape[0]; ++sample)
      distortion(sample) = samples_[problem_.left_padding + sample];
  }

 private:
  Z* get_spectrum(Index index) const { return &spectra_[index * size_]; }
  std::complex<T>* get_bins() const { return reinterpret_cast<std::complex<T>*>(samples_.get()); }

  /// The coarse grid's Nyquist bin corresponds to two bins of the fine one, hence `nyquist_gain`.
  void resample_samples(const Fft& input_fft, const Fft& output_fft, T nyquist_gain) {
    Z* const folded = &scratch_[fine_fft_.get_scratch_size(1)];
    const Index nyquist_bin = coarse_fft_.get_size() / 2;
    input_fft.transform_samples(samples_.get(), scratch_.get(), folded);
    input_fft.unfold(folded, get_bins());
    get_bins()[nyquist_bin] = get_bins()[nyquist_bin].real() * nyquist_gain;
    std::fill_n(get_bins() + nyquist_bin + 1, output_fft.get_size() / 2 - nyquist_bin, T(0));
    output_fft.fold(get_bins(), folded);
    output_fft.synthesise_samples(folded, scratch_.get(), samples_.get());
  }

  void apply_taper() {
    for (Index sample = 0; sample < fft_.get_size(); ++sample)
      samples_[sample] *= problem_.taper.data[sample];
  }

  /// Returns the energy of the bins from `first_bin` up.
  T compute_energy(Spectrum spectrum, Index first_bin) const {
    fft_.unfold(get_spectrum(spectrum), get_bins());
    Vector sums(0);
    for (Index part = 2 * first_bin; part < fft_.get_size(); part += Vector::size) {
      const Vector values = Vector::load_unaligned(&samples_[part]);
      sums += values * values;
    }
    return xsimd::reduce_add(sums) + std::norm(get_bins()[fft_.get_size() / 2]);
  }

  /// One step of Cox and Matthews' fourth-order exponential Runge-Kutta method.
  void advance_volume() {
    const Z *half_propagator = get_spectrum(kHalfPropagator),
            *half_weight = get_spectrum(kHalfWeight), *propagator = get_spectrum(kPropagator),
            *first_weight = get_spectrum(kFirstWeight),
            *middle_weight = get_spectrum(kMiddleWeight), *last_weight = get_spectrum(kLastWeight);
    Z *volume = get_spectrum(kVolume), *first_term = get_spectrum(kFirstTerm),
      *second_term = get_spectrum(kSecondTerm), *term = get_spectrum(kTerm);
    const auto advance_half_step = [=](Index i, const Z& start, const Z& forcing) {
      return (half_propagator[i] * start).add_product(half_weight[i], forcing);
    };
    const auto evaluate_midpoint = [&](const Z* forcing, Z* result) {
      evaluate_stage([=](Index i) { return advance_half_step(i, volume[i], forcing[i]); }, result);
    };
    const auto compute_last_stage = [=](Index i) {
      const Z start = volume[i], first = first_term[i], third = term[i];
      const Z stage = advance_half_step(i, advance_half_step(i, start, first), third * 2 - first);
      volume[i] = (propagator[i] * start)
                      .add_product(first_weight[i], first)
                      .add_product(middle_weight[i], second_term[i] + third);
      return stage;
    };
    evaluate_term(volume, first_term);
    evaluate_midpoint(first_term, second_term);
    evaluate_midpoint(second_term, term);
    evaluate_stage(compute_last_stage, term);
    for (Index i = 0, size = size_; i < size; ++i)
      volume[i] = volume[i].add_product(last_weight[i], term[i]);
  }

  void evaluate_term(const Z* volume, Z* term) {
    evaluate_stage([=](Index i) { return volume[i]; }, term);
  }

  /// Writes the nonlinear term. Calls `get_volume` once for each index, before it writes to `term`.
  template <class GetVolume>
  void evaluate_stage(GetVolume get_volume, Z* term) {
    if (problem_.n_iter) {
      Z* const stage = get_spectrum(kStage);
      for (Index i = 0; i < size_; ++i) stage[i] = get_volume(i);
      return iterate_term(stage, term);
    }
    fft_.template apply<1>([=](Index, Index i) { return get_volume(i); },
                           SquareVolume{T(problem_.feedback)}, scratch_.get(), term);
  }

  struct SquareVolume {
    T feedback;
    XSIMD_INLINE Vector operator()(auto get_sample) const {
      const Vector linear = get_sample(0), w = linear * (linear * feedback + T(1));
      return w * w;
    }
  };

  void iterate_term(const Z* volume, Z* term) {
    const Z *derivatives = get_spectrum(kToVelocity), *to_volume = get_spectrum(kTermToVolume);
    const Index size = size_;
    const auto get_derivative = [=](Index order, Index i) {
      return order == 0 ? term[i] : term[i] * derivatives[(order - 1) * size + i];
    };
    const auto compute_right_hand_side = [quadratic = T(problem_.quadratic)](auto get_sample) {
      const Vector w = get_sample(0), w_t = get_sample(1), w_tt = get_sample(2);
      return w_t * w_t + w * (w * quadratic + w_tt);
    };
    for (Index iteration = 0; iteration <= problem_.n_iter; ++iteration) {
      for (Index i = 0; i < size; ++i)
        term[i] = iteration ? volume[i].add_product(to_volume[i], term[i]) : volume[i];
      fft_.template apply<3>(get_derivative, compute_right_hand_side, scratch_.get(), term);
    }
  }

  const OneWayProblem<T>& problem_;
  const Fft &fft_, &coarse_fft_, &fine_fft_;
  const Index size_;
  const ScratchBuffer<Z> spectra_, scratch_;
  const ScratchBuffer<T> samples_;
};

template <class T>
void check_problem(const OneWayProblem<T>& problem, View<const T, 2> q) {
  const Index n_fft = problem.taper.shape[0], bin_count = n_fft / 2 + 1;
  check_contiguous(problem.taper, "taper");
  check_contiguous_shape(problem.filters, "filters", {kFilterCount, bin_count});
  check_contiguous_shape(problem.weights, "weights",
                         {problem.weights.shape[0], kWeightCount, bin_count});
  check_shape(problem.weight_indices, "weight_indices", {q.shape[0]});
  for (Index row = 0; row < q.shape[0]; ++row)
    check_range(problem.weight_indices(row), "weight_indices", 0, problem.weights.shape[0] - 1);
  check_non_negative(problem.n_iter, "n_iter");
  check_range(problem.frame_length, "frame_length", 1, n_fft - 1);
  check_range(problem.padding_factor, "padding_factor", 1, 4);
  check_range(problem.left_padding, "left_padding", 0, problem.frame_length - q.shape[1]);
  check_positive(problem.check_interval, "check_interval");
}

}  // namespace

template <class T>
void march_bubble_range(const OneWayProblem<T>& problem, View<const T, 2> q, Index begin_step,
                        Index end_step, View<std::complex<T>, 3> state, View<T, 1> aliasing_ratios,
                        View<T, 2> distortion) {
  const Index row_count = q.shape[0], n_fft = problem.taper.shape[0];
  check_problem(problem, q);
  check_contiguous_shape(state, "state", {row_count, 2, n_fft / 2 + 1});
  check_shape(aliasing_ratios, "aliasing_ratios", {row_count});
  check_shape(distortion, "distortion", q.shape);
  const std::array sizes{n_fft, problem.padding_factor * problem.frame_length,
                         problem.padding_factor * n_fft};

  const auto try_vector = [&]<class Vector>(std::type_identity<Vector>) {
    if (!std::ranges::all_of(sizes, pointwise::Fft<Vector>::supports_size)) return false;
    const Plans<Vector> plans{get_plan<Vector>(sizes[0]), get_plan<Vector>(sizes[1]),
                              get_plan<Vector>(sizes[2])};
    parallel_for(row_count, [&](Index row) {
      RowIntegrator<Vector> integrator(problem, plans, row);
      begin_step == 0 ? integrator.start_march(q[row]) : integrator.load_state(state[row]);
      aliasing_ratios(row) = integrator.run_steps(begin_step, end_step, aliasing_ratios(row));
      if (end_step < problem.step_count) return integrator.save_state(state[row]);
      integrator.write_distortion(distortion[row]);
    });
    return true;
  };
  check_condition(
      try_vector(std::type_identity<Batch<T>>()) ||
          try_vector(std::type_identity<xsimd::make_sized_batch_t<T, 16 / sizeof(T)>>()),
      "each FFT size must be a multiple of 64, and 1, 3 or 5 times a power of two");
}

template void march_bubble_range(const OneWayProblem<float>&, View<const float, 2>, Index, Index,
                                 View<std::complex<float>, 3>, View<float, 1>, View<float, 2>);
template void march_bubble_range(const OneWayProblem<double>&, View<const double, 2>, Index, Index,
                                 View<std::complex<double>, 3>, View<double, 1>, View<double, 2>);

}  // namespace uwsep
