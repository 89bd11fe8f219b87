// What was built, and what this processor has.
//
// The CPU library tells it through plain C, so that one wheel serves every Python. A build from source also
// gets a pybind11 module, which is free of torch, and so can tell it when the kernels do not load.
#ifdef AET_PYBIND11
#include <pybind11/pybind11.h>
#endif

#include <string>

#include "cpu/instruction_sets.h"

#ifdef AET_PYBIND11

PYBIND11_MODULE(_build_info, module) {
  module.attr("compiler") = AET_COMPILER;
  module.attr("torch_version") = AET_TORCH_VERSION;
  module.attr("cuda_version") = AET_CUDA_VERSION;
  module.attr("cuda_architectures") = AET_CUDA_ARCHITECTURES;

  pybind11::dict instruction_sets;
  for (const auto& set : aet::cpu::kInstructionSets) instruction_sets[set.name] = set.supported();
  module.attr("instruction_sets") = instruction_sets;
}

#else

// The fields of BuildInfo in aet_ext/ops/_library.py, as JSON.
extern "C" [[gnu::visibility("default")]] const char* aet_build_info() {
  static const std::string json = [] {
    std::string sets;
    for (const auto& set : aet::cpu::kInstructionSets) {
      sets +=
          std::string(sets.empty() ? "\"" : ", \"") + set.name + (set.supported() ? "\": true" : "\": false");
    }
    return "{\"compiler\": \"" AET_COMPILER "\", \"torch_version\": \"" AET_TORCH_VERSION
           "\", \"cuda_version\": \"" AET_CUDA_VERSION "\", \"cuda_architectures\": \"" AET_CUDA_ARCHITECTURES
           "\", \"instruction_sets\": {" +
           sets + "}}";
  }();
  return json.c_str();
}

#endif
