#include "core/dispatch.hpp"

#include <atomic>
#include <stdexcept>

namespace stablefit {
namespace {

struct NamedPath {
  const char* name;
  const SimdPath* path;
};

std::vector<NamedPath> detect() {
#if defined(__aarch64__)
  return {{"neon", &paths::baseline}};  // every 64-bit Arm processor has NEON
#else
  std::vector<NamedPath> found{{"baseline", &paths::baseline}};
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    found.push_back({"avx2", &paths::avx2});
  }
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw")) {
    found.push_back({"avx512", &paths::avx512});
  }
#endif
  return found;
#endif
}

const std::vector<NamedPath> available = detect();
std::atomic<const NamedPath*> active{&available.back()};

}  // namespace

std::vector<std::string> available_simd() {
  std::vector<std::string> names;
  for (const NamedPath& entry : available) names.emplace_back(entry.name);
  return names;
}

std::string active_simd() { return active.load()->name; }

const SimdPath& active_path() { return *active.load()->path; }

void select_simd(const std::string& name) {
  std::string choices;
  for (const NamedPath& entry : available) {
    if (name == entry.name) return active.store(&entry);
    choices += (choices.empty() ? "" : ", ") + std::string(entry.name);
  }
  throw std::invalid_argument("this processor has no SIMD path '" + name + "'; it has " + choices);
}

}  // namespace stablefit
