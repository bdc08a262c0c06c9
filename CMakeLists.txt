cmake_minimum_required(VERSION 3.18)
project(rvs_fast LANGUAGES CXX)

option(RVS_FAST_RUNNER "Build the tests' stand-alone kernel runner instead of the extension" OFF)
if(MSVC)
  message(FATAL_ERROR "The kernels use GCC and Clang vector extensions. On Windows, use WSL.")
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

add_library(kernels STATIC csrc/dispatch.cpp csrc/isa/portable.cpp)
target_include_directories(kernels PUBLIC csrc)
# Only `madd` fuses a multiply and an add, so a row has the same rounding in every tile.
target_compile_options(kernels PRIVATE -Wall -Wextra -ffp-contract=off -fno-math-errno)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  target_sources(kernels PRIVATE csrc/isa/avx2.cpp csrc/isa/avx512.cpp)
  set(avx2 -mavx2 -mfma -mbmi -mbmi2)
  set_source_files_properties(csrc/isa/avx2.cpp PROPERTIES COMPILE_OPTIONS "${avx2}")
  set_source_files_properties(csrc/isa/avx512.cpp PROPERTIES COMPILE_OPTIONS
                              "${avx2};-mavx512f;-mavx512dq;-mavx512bw;-mavx512vl")
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  target_sources(kernels PRIVATE csrc/isa/neon.cpp)
endif()

# Without OpenMP, as with Apple's compiler, the kernels run on one thread.
find_package(OpenMP)
if(OpenMP_CXX_FOUND)
  target_link_libraries(kernels PUBLIC OpenMP::OpenMP_CXX)
endif()

if(RVS_FAST_RUNNER)
  add_executable(runner tests/ops/runner.cpp)
  target_link_libraries(runner PRIVATE kernels)
else()
  set(PYBIND11_FINDPYTHON ON)
  find_package(pybind11 CONFIG REQUIRED)
  pybind11_add_module(rvs_fast_kernels NO_EXTRAS csrc/bindings.cpp)
  target_link_libraries(rvs_fast_kernels PRIVATE kernels)
  # Installed beside the package: Python started in a checkout imports the source directory, and
  # must still find the installed kernels.
  install(TARGETS rvs_fast_kernels LIBRARY DESTINATION .)
endif()
