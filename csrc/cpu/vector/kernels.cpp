// Compiled once for each instruction set.
#include "cpu/vector/elementwise.h"
#include "cpu/vector/views.h"
#include "cpu/vector/warp_backward.h"

namespace aet::cpu::AET_SET {

// Built at compile time: code that ran on loading would use instructions that the processor may lack.
constexpr Kernels kKernels = {
    warp,
    warp_backward,
    views,
    {{apply<Sample>},
     {apply<SampleBackward>},
     {apply<Likelihood<false>>},
     {apply<Likelihood<true>>},
     {apply<LikelihoodBackward<false>>},
     {apply<LikelihoodBackward<true>>}},
};

}  // namespace aet::cpu::AET_SET
