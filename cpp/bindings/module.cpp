#include <string>
#include <vector>
#include <xsimd/xsimd.hpp>

#include "bindings/bind.hpp"
#include "support/parallel.hpp"

namespace {

void raise_pending_signal() {
  const pybind11::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw pybind11::error_already_set();
}

/// Returns the instruction sets that this CPU and operating system support, oldest first.
std::vector<std::string> detect_instruction_sets() {
  const auto cpu = xsimd::available_architectures();
  std::vector<std::string> names{"baseline"};
  if (cpu.has(xsimd::fma3<xsimd::avx2>{})) names.emplace_back("avx2");
  // AVX-512BW implies the other AVX-512 extensions that the build uses.
  if (cpu.has(xsimd::avx512bw{})) names.emplace_back("avx512");
  return names;
}

}  // namespace

PYBIND11_MODULE(native, module) {
  uwsep::set_interrupt_hook(&raise_pending_signal);
  module.def("instruction_sets", &detect_instruction_sets);
  module.def("thread_count", &uwsep::get_thread_count);
  module.def("set_default_thread_count", &uwsep::set_default_thread_count);
  module.def("limit_threads", &uwsep::limit_threads);
  uwsep::bind_masking(module);
  uwsep::bind_channel(module);
  uwsep::bind_arrays(module);
  uwsep::bind_networks(module);
}
