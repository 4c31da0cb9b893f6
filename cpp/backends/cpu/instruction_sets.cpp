#include "backends/cpu/instruction_sets.hpp"

#include <cstdlib>
#include <string>

#include "support/error.hpp"

namespace freshet::cpu {

const std::vector<InstructionSet>& instruction_sets() {
  static const std::vector<InstructionSet> sets{
#ifdef __x86_64__
      {"avx512", __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl"), avx512::kFloat32,
       avx512::kFloat64},
      {"avx2", __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"), avx2::kFloat32, avx2::kFloat64},
#endif
      {"baseline", true, baseline::kFloat32, baseline::kFloat64}};
  return sets;
}

const InstructionSet& choose_instruction_set() {
  const char* setting = std::getenv("FRESHET_ISA");
  const std::string wanted = setting ? setting : "";
  std::string available;
  for (const InstructionSet& set : instruction_sets()) {
    if (!set.runs_here) continue;
    if (wanted.empty() || wanted == set.name) return set;
    available += text(available.empty() ? "" : ", ", set.name);
  }
  fail(FRESHET_BAD_DEVICE, "FRESHET_ISA is '", wanted, "', but this CPU runs only ", available,
       ". Choose one of those, or unset it.");
}

}  // namespace freshet::cpu
