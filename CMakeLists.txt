cmake_minimum_required(VERSION 3.20...4.1)
project(stablefit LANGUAGES CXX)

option(STABLEFIT_OPENMP "Use OpenMP where it is found; std::thread otherwise" ON)
option(STABLEFIT_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(STABLEFIT_WERROR "Treat compiler warnings as errors" OFF)

if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  message(FATAL_ERROR "stablefit needs GCC or Clang: its kernels use their vector extensions.")
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
include_directories(csrc)
string(APPEND CMAKE_CXX_FLAGS " -Wall -Wextra")
if(STABLEFIT_WERROR)
  string(APPEND CMAKE_CXX_FLAGS " -Werror")
endif()
if(STABLEFIT_SANITIZE)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:CXX>:-O2;-g1;-fsanitize=address,undefined;-fno-sanitize-recover=all>")
  add_link_options(-fsanitize=address,undefined)
endif()

add_library(stablefit_cpu STATIC
  csrc/core/dispatch.cpp
  csrc/core/parallel.cpp
  csrc/cpu/authors_batch.cpp
  csrc/cpu/batch.cpp
  csrc/cpu/centring.cpp
  csrc/cpu/columns.cpp
  csrc/cpu/covariance.cpp
  csrc/cpu/covariance_batch.cpp
  csrc/cpu/decorrelation.cpp
  csrc/cpu/feature_map.cpp
  csrc/cpu/mixture.cpp
  csrc/cpu/passes.cpp
  csrc/cpu/product.cpp
  csrc/cpu/projection.cpp
  csrc/cpu/rff.cpp
  csrc/cpu/sparse.cpp
  csrc/cpu/weights.cpp
  csrc/cpu/wide.cpp)
# On Arm, GCC would fuse a loop's body and its remainder differently, and a covariance matrix would
# then not be exactly symmetric.
target_compile_options(stablefit_cpu PRIVATE -ffp-contract=off)

# One source, compiled once for each instruction set and chosen at run time.
function(add_simd_path name)
  add_library(simd_${name} OBJECT csrc/cpu/simd/path.cpp)
  target_compile_definitions(simd_${name} PRIVATE STABLEFIT_PATH=${name})
  target_compile_options(simd_${name} PRIVATE -ffp-contract=fast ${ARGN})
  target_sources(stablefit_cpu PRIVATE $<TARGET_OBJECTS:simd_${name}>)
endfunction()

include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" STABLEFIT_X86_64)
add_simd_path(baseline)
if(STABLEFIT_X86_64)
  add_simd_path(avx2 -mavx2 -mfma)
  add_simd_path(avx512 -mavx512f -mavx512dq -mavx512vl -mavx512bw -mfma)
endif()

find_package(Threads REQUIRED)
target_link_libraries(stablefit_cpu PUBLIC Threads::Threads)
# On macOS a second OpenMP runtime beside PyTorch's aborts the process.
if(STABLEFIT_OPENMP AND CMAKE_SYSTEM_NAME STREQUAL "Linux")
  find_package(OpenMP COMPONENTS CXX)
  if(OpenMP_CXX_FOUND)
    target_link_libraries(stablefit_cpu PRIVATE OpenMP::OpenMP_CXX)
  endif()
endif()

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
pybind11_add_module(_native NO_EXTRAS
  csrc/bindings/module.cpp
  csrc/bindings/passes.cpp
  csrc/bindings/products.cpp
  csrc/bindings/solvers.cpp)
target_link_libraries(_native PRIVATE stablefit_cpu)
install(TARGETS _native DESTINATION stablefit/_backend)

include(cmake/cuda.cmake)
