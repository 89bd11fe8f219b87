# Driven by setup.py, which says where torch and pybind11 are. docs/development.md describes the results.
cmake_minimum_required(VERSION 3.24)
project(aet_ext LANGUAGES CXX)

set(AET_TORCH_DIR "" CACHE PATH "The folder of the torch package")
set(AET_TORCH_VERSION "" CACHE STRING "Its version")
set(AET_PYTHON_INCLUDES "" CACHE STRING "The folders of Python.h and pybind11; empty to leave their module out")
set(AET_PYTHON_SUFFIX ".so" CACHE STRING "How the name of a Python extension ends")
set(AET_CUDA_ARCHITECTURES "" CACHE STRING "As for CMAKE_CUDA_ARCHITECTURES; empty to leave CUDA out")
option(AET_STRICT "Make warnings errors, and report each CUDA kernel's registers" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# torch is loaded before these libraries are, and it may be another torch than the one built against.
set(CMAKE_SKIP_RPATH ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

# No -ffast-math, which would flush denormals for the whole process, and no -march=native.
set(warnings -Wall -Wextra $<$<BOOL:${AET_STRICT}>:-Werror>)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${warnings};-fno-math-errno;-fno-trapping-math>")
include_directories(csrc)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64|AMD64)$")
  set(x86 ON)
  add_compile_definitions(AET_X86)
endif()

# Only the stable ABI of torch 2.10, so one binary serves every later torch.
add_library(torch_headers INTERFACE)
target_include_directories(torch_headers SYSTEM INTERFACE "${AET_TORCH_DIR}/include")
target_compile_definitions(torch_headers INTERFACE TORCH_TARGET_VERSION=0x020a000000000000)
add_library(torch_stable INTERFACE)
target_link_directories(torch_stable INTERFACE "${AET_TORCH_DIR}/lib")
target_link_libraries(torch_stable INTERFACE torch_headers torch_cpu ${CMAKE_DL_LIBS})

add_library(aet_cpu MODULE csrc/schemas.cpp csrc/cpu/library.cpp csrc/cpu/scalar.cpp csrc/cpu/scratch.cpp)
target_link_libraries(aet_cpu PRIVATE torch_stable)

function(add_instruction_set name lanes)
  add_library(aet_${name} OBJECT csrc/cpu/vector/kernels.cpp)
  target_compile_definitions(aet_${name} PRIVATE AET_SET=${name} AET_LANES=${lanes})
  # Left to vectorise the bookkeeping too, the compiler makes loads that wait for every pending store.
  target_compile_options(aet_${name} PRIVATE -ffp-contract=fast -fno-tree-vectorize -fno-tree-slp-vectorize ${ARGN})
  target_link_libraries(aet_${name} PRIVATE torch_headers)
  target_link_libraries(aet_cpu PRIVATE aet_${name})
endfunction()

add_instruction_set(portable 4)
if(x86)
  add_instruction_set(avx2 8 -mavx2 -mfma -mf16c)
  add_instruction_set(avx512 16 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c)
  # GCC 12 mistakes the deliberately undefined values in its own AVX-512 header for faults.
  target_compile_options(aet_avx512 PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
endif()

if(AET_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES ${AET_CUDA_ARCHITECTURES})
  set(CMAKE_CUDA_STANDARD 17)
  set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
  enable_language(CUDA)
  add_library(aet_cuda MODULE csrc/cuda/library.cu)
  target_link_libraries(aet_cuda PRIVATE torch_stable)
  set(cuda_options --threads=2 -Xcompiler=-Wall,-Wextra)
  if(AET_STRICT)
    list(APPEND cuda_options --Werror=all-warnings -Xcompiler=-Werror --resource-usage)
  endif()
  target_compile_options(aet_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${cuda_options}>")
endif()

string(REPLACE ";" " " architectures "${AET_CUDA_ARCHITECTURES}")
set(build_facts
  AET_COMPILER="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}"
  AET_TORCH_VERSION="${AET_TORCH_VERSION}"
  AET_CUDA_VERSION="${CMAKE_CUDA_COMPILER_VERSION}"
  AET_CUDA_ARCHITECTURES="${architectures}")
set_source_files_properties(csrc/build_info.cpp PROPERTIES COMPILE_DEFINITIONS "${build_facts}")
target_sources(aet_cpu PRIVATE csrc/build_info.cpp)

if(AET_PYTHON_INCLUDES)
  add_library(_build_info MODULE csrc/build_info.cpp)
  set_target_properties(_build_info PROPERTIES PREFIX "" SUFFIX "${AET_PYTHON_SUFFIX}")
  target_include_directories(_build_info SYSTEM PRIVATE ${AET_PYTHON_INCLUDES})
  target_compile_definitions(_build_info PRIVATE AET_PYBIND11)
  if(APPLE)
    target_link_options(_build_info PRIVATE -undefined dynamic_lookup)
  endif()
endif()
