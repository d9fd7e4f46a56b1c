#include "bindings/bind.hpp"
#include "kernels/cell_filter.hpp"
#include "kernels/layers.hpp"
#include "kernels/stem_network.hpp"
#include "kernels/subtraction.hpp"

namespace uwsep {

void bind_networks(pybind11::module_& module) {
  module.attr("OUTPUT_BLOCK_SIZE") = kOutputBlockSize;
  module.attr("MAX_QUANTISED_INPUT") = kMaxQuantisedInput;
  module.attr("MAX_ADDEND_COUNT") = kMaxAddendCount;
  bind_kernel(module, "convolve", &convolve);
  bind_kernel(module, "convolve_depthwise", &convolve_depthwise);
  bind_kernel(module, "normalise_rows", &normalise_rows);
  bind_kernel(module, "attention", &compute_attention);
  bind_kernel(module, "cell_power", &compute_cell_power<float>, &compute_cell_power<double>);
  bind_kernel(module, "apply_cell_masks", &apply_cell_masks<float>, &apply_cell_masks<double>);
  bind_kernel(module, "subtract_sources", &subtract_sources<float>, &subtract_sources<double>);
  bind_kernel(module, "subtract_lowpass", &subtract_lowpass<float>, &subtract_lowpass<double>);
  bind_kernel(module, "stem_features", &compute_stem_features);
  bind_kernel(module, "stem_masks", &compute_stem_masks);
}

}  // namespace uwsep
