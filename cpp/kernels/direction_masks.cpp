#include "kernels/direction_masks.hpp"

#include "kernels/frames.hpp"
#include "kernels/row_transformer.hpp"
#include "support/checks.hpp"
#include "support/tiles.hpp"

namespace uwsep {
namespace {

constexpr Index kCacheBytes = 12'288;

/// Returns the number of frames whose spectra are held at once.
template <class T>
Index get_frames_per_step(Index n_fft) {
  return SingleSignalFft<T>::supports_size(n_fft) ? 4 : kLanes<T>;
}

/// The steering vectors and the noise threshold, with one bin in each lane.
template <class T>
class DirectionTable {
 public:
  DirectionTable(View<const std::complex<T>, 3> steering, View<const T, 1> noise_threshold)
      : tile_count(ceil_div(steering.shape[0], kLanes<T>)),
        source_count(steering.shape[1]),
        channel_count(steering.shape[2]),
        steering_(tile_count * source_count * channel_count),
        thresholds_(tile_count) {
    for (Index index = 0; index < tile_count * kLanes<T>; ++index) {
      const Index tile = index / kLanes<T>, lane = index % kLanes<T>;
      const Index bin =
          std::min(tile * kLanes<T> + Access::get_offset(lane), steering.shape[0] - 1);
      reinterpret_cast<T*>(&thresholds_[tile])[lane] = noise_threshold(bin);
      for (Index source = 0; source < source_count; ++source) {
        // A projection is invariant to the vector's phase, so the first channel is made real.
        const std::complex<T>* vector = &steering(bin, source, 0);
        const T magnitude = std::abs(vector[0]);
        const std::complex<T> phasor = magnitude > 0 ? std::conj(vector[0]) / magnitude : T(1);
        Complex* entries = &steering_[(tile * source_count + source) * channel_count];
        for (Index channel = 0; channel < channel_count; ++channel) {
          const std::complex<T> value = vector[channel] * phasor;
          reinterpret_cast<T*>(&entries[channel].re)[lane] = value.real();
          reinterpret_cast<T*>(&entries[channel].im)[lane] = value.imag();
        }
      }
    }
  }

  /// Overwrites `mixture`, (channels, frames, bins): the first channel with the value that each
  /// bin's track receives, and both parts of the second with the track's index, or -1.
  void assign_bins(View<std::complex<T>, 3> mixture) const {
    const auto assign = source_count <= 2       ? &DirectionTable::assign_in_groups<2>
                        : source_count % 4 == 0 ? &DirectionTable::assign_in_groups<4>
                                                : &DirectionTable::assign_in_groups<3>;
    // A block of the table stays in the L1 cache for every frame.
    const Index block_length =
        ceil_div(kCacheBytes, source_count * channel_count * sizeof(Complex));
    for (Index tile = 0; tile < tile_count; tile += block_length) {
      for (Index frame = 0; frame < mixture.shape[1]; ++frame) {
        (this->*assign)(&mixture(0, frame, tile * kLanes<T>), mixture.strides[0], tile,
                        std::min(tile + block_length, tile_count));
      }
    }
  }

  const Index tile_count, source_count, channel_count;

 private:
  using Complex = SplitComplex<T>;
  using Access = InterleavedAccess<T>;

  /// Projects onto `GroupSize` directions at a time, whose independent sums hide their latency.
  template <Index GroupSize>
  void assign_in_groups(std::complex<T>* mixture, Index stride, Index begin_tile,
                        Index end_tile) const {
    const Index channels = channel_count, sources = source_count;
    const Complex* steering = &steering_[begin_tile * sources * channels];
    const Batch<T>* thresholds = thresholds_.data();
    for (Index tile = begin_tile; tile < end_tile;
         ++tile, mixture += kLanes<T>, steering += sources * channels) {
      const Complex reference = Access::load(mixture);
      Batch<T> power, explained_power(-1), label(-1), source(0);
      Complex best(T(0), T(0));
      Index first_source = 0;
      do {
        const Complex* vectors[GroupSize];
        Complex sums[GroupSize];
        unroll_loop<GroupSize>([&](Index index) UWSEP_INLINE_LAMBDA {
          // The last source repeats to fill its group.
          vectors[index] = steering + std::min(first_source + index, sources - 1) * channels;
          sums[index] = {reference.re * vectors[index]->re, reference.im * vectors[index]->re};
        });
        power = reference.compute_norm();
        for (Index channel = 1; channel < channels; ++channel) {
          const Complex value = Access::load(mixture + channel * stride);
          power += value.compute_norm();
          unroll_loop<GroupSize>([&](Index index) UWSEP_INLINE_LAMBDA {
            const Complex &sum = sums[index], &entry = vectors[index][channel];
            sums[index] = {sum.re + value.re * entry.re + value.im * entry.im,
                           sum.im + value.im * entry.re - value.re * entry.im};
          });
        }
        unroll_loop<GroupSize>([&](Index index) UWSEP_INLINE_LAMBDA {
          if (first_source + index >= sources) return;
          const Batch<T> projected_power = sums[index].compute_norm();
          const auto is_better = projected_power > explained_power;
          const Complex image(sums[index].re * vectors[index]->re,
                              sums[index].im * vectors[index]->re);
          explained_power = xsimd::max(explained_power, projected_power);
          label = xsimd::select(is_better, source, label);
          source += T(1);
          best = {xsimd::select(is_better, image.re, best.re),
                  xsimd::select(is_better, image.im, best.im)};
        });
        first_source += GroupSize;
      } while (first_source < sources && xsimd::any(power > thresholds[tile]));
      const auto has_large_residual = power - explained_power > thresholds[tile];
      label = xsimd::select(power > thresholds[tile], label, Batch<T>(-1));
      Access::store({xsimd::select(has_large_residual, reference.re, best.re),
                     xsimd::select(has_large_residual, reference.im, best.im)},
                    mixture);
      Access::store({label, label}, mixture + stride);
    }
  }

  AlignedVector<Complex> steering_;  // (tiles, sources, channels)
  AlignedVector<Batch<T>> thresholds_;
};

template <class T>
class DirectionMaskProvider final : public SpectrumProvider<T> {
 public:
  DirectionMaskProvider(View<const T, 2> audio, View<const T, 1> window, Index hop,
                        const DirectionTable<T>& table, View<bool, 3> masks)
      : audio_(audio),
        window_(window),
        hop_(hop),
        table_(table),
        masks_(masks),
        transformer_(window, hop),
        batch_size_(transformer_.get_batch_size()),
        row_length_(table.tile_count * kLanes<T>),
        channel_stride_(get_frames_per_step<T>(window.shape[0]) * row_length_ + 2 * kLanes<T>),
        mixture_(std::max<Index>(table.channel_count, 3) * channel_stride_),
        byte_labels_(row_length_) {}

  void load_frames(Index /*signal*/, Index frame, Index row_count,
                   Index first_owned_frame) override {
    const Index n_fft = window_.shape[0];
    const View<std::complex<T>, 3> mixture{mixture_.data(),
                                           {table_.channel_count, row_count, row_length_},
                                           {channel_stride_, row_length_, 1}};
    row_count_ = row_count;
    for (Index channel = 0; channel < table_.channel_count; ++channel) {
      const auto frames = get_frame_matrix(audio_[channel], frame * hop_ - n_fft / 2, row_count,
                                           n_fft, hop_, padded_buffer_);
      for (Index row = 0; row < row_count; row += batch_size_)
        transformer_.transform_batch(get_submatrix(frames, row, 0, n_fft),
                                     &mixture(channel, row, 0), row_length_);
    }
    table_.assign_bins(mixture);
    for (Index row = std::max<Index>(first_owned_frame - frame, 0); row < row_count; ++row)
      write_masks(frame + row, &mixture(1, row, 0));
  }

  void add_source_frames(Index source, T* sums) override {
    std::complex<T>* masked_rows =
        &mixture_[2 * channel_stride_];  // free once the bins are assigned
    T* masked = reinterpret_cast<T*>(masked_rows);
    for (Index row = 0; row < row_count_; row += batch_size_) {
      const Index count = std::min(batch_size_, row_count_ - row);
      const T* values = reinterpret_cast<const T*>(&mixture_[row * row_length_]);
      const T* labels = values + 2 * channel_stride_;
      xsimd::batch_bool<T> any_assigned(false);
      for (Index index = 0, end = 2 * count * row_length_; index < end; index += kLanes<T>) {
        const auto is_assigned = Batch<T>::load_aligned(labels + index) == static_cast<T>(source);
        (Batch<T>::load_aligned(values + index) & xsimd::bitwise_cast(is_assigned))
            .store_aligned(masked + index);
        any_assigned = any_assigned | is_assigned;
      }
      if (xsimd::any(any_assigned))
        transformer_.add_inverse_batch(masked_rows, count, row_length_, sums + row * hop_);
    }
  }

 private:
  void write_masks(Index frame, const std::complex<T>* labels) {
    const Index bin_count = masks_.shape[2];
    std::int8_t* byte_labels = byte_labels_.get();
    for (Index bin = 0; bin < bin_count; ++bin)
      byte_labels[bin] = static_cast<std::int8_t>(labels[bin].real());
    for (Index source = 0; source < masks_.shape[0]; ++source) {
      bool* mask = &masks_(source, frame, 0);
      for (Index bin = 0; bin < bin_count; ++bin)
        mask[bin] = byte_labels[bin] == static_cast<std::int8_t>(source);
    }
  }

  View<const T, 2> audio_;
  View<const T, 1> window_;
  Index hop_;
  const DirectionTable<T>& table_;
  View<bool, 3> masks_;
  RowTransformer<T> transformer_;
  Index batch_size_, row_length_, channel_stride_, row_count_ = 0;
  AlignedVector<std::complex<T>> mixture_;
  ScratchBuffer<std::int8_t> byte_labels_;
  std::vector<T> padded_buffer_;
};

}  // namespace

template <class T>
void compute_direction_masks(View<const T, 2> audio, View<const T, 1> window, Index hop,
                             View<const std::complex<T>, 3> steering,
                             View<const T, 1> noise_threshold, View<bool, 3> masks,
                             View<T, 3> tracks) {
  const Index bin_count = window.shape[0] / 2 + 1;
  check_positive(audio.shape[0], "channel_count");
  check_range(tracks.shape[0], "source_count", 1, 128);
  check_contiguous_shape(steering, "steering", {bin_count, tracks.shape[0], audio.shape[0]});
  check_shape(noise_threshold, "noise_threshold", {bin_count});
  check_contiguous_shape(masks, "masks", {tracks.shape[0], masks.shape[1], bin_count});
  check_shape(tracks, "tracks", {tracks.shape[0], 1, tracks.shape[2]});
  const DirectionTable<T> table(steering, noise_threshold);
  synthesise_audio<T>(
      [&] { return std::make_unique<DirectionMaskProvider<T>>(audio, window, hop, table, masks); },
      masks.shape[1], get_frames_per_step<T>(window.shape[0]), window, hop, tracks);
}

#define UWSEP_INSTANTIATE(T)                                                              \
  template void compute_direction_masks(View<const T, 2>, View<const T, 1>, Index,        \
                                        View<const std::complex<T>, 3>, View<const T, 1>, \
                                        View<bool, 3>, View<T, 3>)
UWSEP_INSTANTIATE(float);
UWSEP_INSTANTIATE(double);

}  // namespace uwsep
