#include "bindings/bind.hpp"
#include "kernels/cross_power.hpp"
#include "kernels/direction_masks.hpp"
#include "kernels/istft.hpp"
#include "kernels/k_means.hpp"
#include "kernels/pair_sums.hpp"
#include "kernels/spatial_features.hpp"
#include "kernels/stft.hpp"

namespace uwsep {

void bind_masking(pybind11::module_& module) {
  bind_kernel(module, "stft", &stft<float>, &stft<double>);
  bind_kernel(module, "istft", &istft<float, float>, &istft<float, std::uint8_t>,
              &istft<double, double>, &istft<double, std::uint8_t>);
  bind_kernel(module, "spatial_features", &compute_spatial_features<float>,
              &compute_spatial_features<double>);
  bind_kernel(module, "direction_masks", &compute_direction_masks<float>,
              &compute_direction_masks<double>);
  bind_kernel(module, "pair_sums", &compute_pair_sums<float>, &compute_pair_sums<double>);
  bind_kernel(module, "add_cross_power", &add_cross_power);
  bind_kernel(module, "vector_bytes", &get_vector_bytes);
  bind_kernel(module, "pack_points", &pack_points<float>, &pack_points<double>);
  bind_kernel(module, "seed_centres", &seed_centres<float>, &seed_centres<double>);
  bind_kernel(module, "lloyd", &run_lloyd<float>, &run_lloyd<double>);
  bind_kernel(module, "nearest_centre", &find_nearest_centres<float>,
              &find_nearest_centres<double>);
}

}  // namespace uwsep
