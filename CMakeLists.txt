cmake_minimum_required(VERSION 3.21)
project(uwsep LANGUAGES CXX)

option(UWSEP_OPENMP "Use OpenMP where the compiler has it; otherwise std::thread" ON)
set(UWSEP_SANITIZE "" CACHE STRING "The instruction set to build with AddressSanitizer and UBSan")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# pybind11 turns link-time optimisation on unless this is defined; it only slows this build.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)

include(CheckCXXCompilerFlag)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c
          "import importlib.util as u; print(u.find_spec('pythran').submodule_search_locations[0])"
  OUTPUT_VARIABLE PYTHRAN_DIR OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

add_library(common INTERFACE)
target_include_directories(common INTERFACE cpp)
target_include_directories(common SYSTEM INTERFACE "${PYTHRAN_DIR}")
target_link_libraries(common INTERFACE Threads::Threads)
if(NOT MSVC)
  target_compile_options(common INTERFACE -Wall -Wextra -fno-math-errno)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)  # GCC 12 warns about its own AVX-512 headers
  target_compile_options(common INTERFACE -Wno-maybe-uninitialized -Wno-uninitialized)
endif()
# On macOS and Windows loading an OpenMP runtime in addition to PyTorch's aborts the process.
if(UWSEP_OPENMP AND NOT APPLE AND NOT WIN32)
  find_package(OpenMP)
  if(OpenMP_CXX_FOUND)
    target_link_libraries(common INTERFACE OpenMP::OpenMP_CXX)
  endif()
endif()

# The bindings contain no arithmetic, so they are compiled once, for the baseline instruction set.
file(GLOB portable_sources CONFIGURE_DEPENDS cpp/bindings/*.cpp cpp/support/*.cpp)
add_library(portable OBJECT ${portable_sources})
target_link_libraries(portable PRIVATE common pybind11::module)

if(MSVC)
  set(flags_avx2 /arch:AVX2)
  set(flags_avx512 /arch:AVX512)
else()
  set(flags_avx2 -mavx2 -mfma)
  set(flags_avx512 ${flags_avx2} -mavx512f -mavx512cd -mavx512dq -mavx512bw -mavx512vl)
endif()
# By default GCC copies a struct of vectors in 16-byte parts, which stalls the next vector load.
check_cxx_compiler_flag(-mstore-max=256 HAS_STORE_MAX)
if(HAS_STORE_MAX)
  list(APPEND flags_avx2 -mmove-max=256 -mstore-max=256)
  list(APPEND flags_avx512 -mmove-max=512 -mstore-max=512)
endif()
set(instruction_sets baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  list(APPEND instruction_sets avx2 avx512)
endif()

if(UWSEP_SANITIZE)  # the baseline is always loaded, to detect the instruction sets
  set(instruction_sets baseline ${UWSEP_SANITIZE})
  list(REMOVE_DUPLICATES instruction_sets)
endif()

# One extension module for each instruction set. In a single binary the linker would merge
# their inline functions, and an older CPU would execute unsupported instructions.
file(GLOB kernel_sources CONFIGURE_DEPENDS cpp/kernels/*.cpp)
foreach(name IN LISTS instruction_sets)
  pybind11_add_module(${name} ${kernel_sources} $<TARGET_OBJECTS:portable>)
  target_compile_options(${name} PRIVATE ${flags_${name}})
  target_link_libraries(${name} PRIVATE common)
  if(name STREQUAL UWSEP_SANITIZE)
    set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
    target_compile_options(${name} PRIVATE ${sanitizers} -O1 -g1)
    target_link_options(${name} PRIVATE ${sanitizers})
  endif()
  set_target_properties(${name} PROPERTIES OUTPUT_NAME native LIBRARY_OUTPUT_DIRECTORY ${name})
  install(TARGETS ${name} DESTINATION uwsep/_core/${name} COMPONENT ${name})
endforeach()
