// What was built, and what this processor has. Free of torch, so it loads even when the kernels do not.
#include <pybind11/pybind11.h>

#include "cpu/instruction_sets.h"

PYBIND11_MODULE(_build_info, module) {
  module.attr("compiler") = AET_COMPILER;
  module.attr("torch_version") = AET_TORCH_VERSION;
  module.attr("cuda_version") = AET_CUDA_VERSION;
  module.attr("cuda_architectures") = AET_CUDA_ARCHITECTURES;

  pybind11::dict instruction_sets;
  for (const auto& set : aet::cpu::kInstructionSets) instruction_sets[set.name] = set.supported();
  module.attr("instruction_sets") = instruction_sets;
}
