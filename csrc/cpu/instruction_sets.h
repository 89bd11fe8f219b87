// The instruction sets that the CPU kernels are built for, from slowest to fastest.
#pragma once

namespace aet::cpu {

struct InstructionSet {
  const char* name;
  bool (*supported)();
};

inline constexpr InstructionSet kInstructionSets[] = {
    {"portable", [] { return true; }},
#ifdef AET_X86
    // Every processor with AVX2 and FMA has F16C too, which older compilers cannot ask about.
    {"avx2", [] { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }},
    {"avx512",
     [] {
       return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
              __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
     }},
#endif
};

}  // namespace aet::cpu
