#include "kernels/arrays.hpp"

#include "bindings/bind.hpp"

namespace uwsep {

void bind_arrays(pybind11::module_& module) {
  bind_kernel(module, "wiener_filter", &apply_wiener_filter);
  bind_kernel(module, "steering_misfit", &compute_steering_misfit);
  bind_kernel(module, "auxiva", &fit_auxiva);
  bind_kernel(module, "ilrma", &fit_ilrma);
  bind_kernel(module, "apply_filters", &apply_filters<float>, &apply_filters<double>);
}

}  // namespace uwsep
