cmake_minimum_required(VERSION 3.20)
project(convlet C)

if(NOT CMAKE_SIZEOF_VOID_P EQUAL 8)
  message(FATAL_ERROR "Convlet needs a 64-bit system. On a Raspberry Pi, install the 64-bit OS.")
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
option(THIS_CPU_ONLY "Leave out the instruction sets that this CPU cannot run" OFF)
option(EMULATE_AVX512 "Build the AVX-512 kernels on emulated intrinsics, for tests without that CPU" OFF)
option(EVEX_AVXVNNI "Give the AVX-VNNI kernels AVX-512's encoding, for tests on a CPU with only that" OFF)

include_directories(include runtime simd)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wno-psabi -ffp-contract=off -fno-math-errno -fno-strict-aliasing
                    -fno-semantic-interposition)
if(CMAKE_C_COMPILER_ID STREQUAL GNU)
  # Scheduling before register allocation hoists loads until the tiles spill.
  add_compile_options(-fno-schedule-insns)
  # Or a register that only the epilogue needs is saved and restored for every tile.
  add_compile_options(-fno-shrink-wrap-separate)
endif()

add_library(convlet SHARED runtime/dispatch.c runtime/executor.c runtime/pool.c)
file(GLOB kernels CONFIGURE_DEPENDS kernels/*.c kernels/gemm/*.c)
list(FILTER kernels EXCLUDE REGEX "/f16(_in_parts)?[.]c$")

# Compiles `sources` over simd/<base>.h, with the flags that follow.
function(compile_kernels name base sources)
  add_library(${name} OBJECT ${sources})
  target_compile_definitions(${name} PRIVATE ISA=${name} BASE_ISA=${base} ISA_HEADER="${base}.h")
  target_compile_options(${name} PRIVATE -fvisibility=hidden ${ARGN})
  target_link_libraries(convlet PRIVATE ${name})
endfunction()

function(this_cpu_runs name result)
  include(CheckCSourceRuns)
  set(CMAKE_REQUIRED_INCLUDES ${CMAKE_CURRENT_SOURCE_DIR}/runtime)
  set(CMAKE_REQUIRED_QUIET ON)
  check_c_source_runs("#include <cpu.h>\nint main(void) { return !has_${name}(); }" runs)
  set(${result} "${runs}" PARENT_SCOPE)
  unset(runs CACHE)  # the folder may be built again on another CPU
endfunction()

# A set that extends its base shares the largest float kernels with it.
function(instruction_set name base)
  if(THIS_CPU_ONLY AND NOT name STREQUAL "portable")
    this_cpu_runs(${name} runs_here)
    if(NOT runs_here)
      return()
    endif()
  endif()
  if(NOT name STREQUAL base)
    list(FILTER kernels EXCLUDE REGEX "/(f32|f16_weights|activate|scaling|depthwise|winograd|fft)[.]c$")
  endif()
  compile_kernels(${name} ${base} "${kernels}" ${ARGN})
  set(sets "${sets} X(${name})" PARENT_SCOPE)
endfunction()

instruction_set(portable portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma)
  set(vnni -mavx512vnni)
  set(vex -DVEX_VNNI)
  if(EVEX_AVXVNNI)
    set(vex)
    target_compile_definitions(convlet PRIVATE EVEX_AVXVNNI)
  endif()
  if(EMULATE_AVX512)
    # The instructions wrap around, and SIMDe leaves that to signed overflow.
    set(avx512 -mavx2 -mfma -fwrapv -DEMULATE_AVX512 -I${CMAKE_CURRENT_SOURCE_DIR}/../tests/native)
    set(vnni)
    target_compile_definitions(convlet PRIVATE EMULATE_AVX512)
  endif()
  instruction_set(avx2 avx2 -mavx2 -mfma)
  instruction_set(avxvnni avx2 -mavx2 -mfma -DWITH_VNNI ${vex})
  instruction_set(avx512 avx512 ${avx512})
  instruction_set(avx512vnni avx512 ${avx512} ${vnni} -DWITH_VNNI)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  instruction_set(neon neon -march=armv8-a)
  instruction_set(neondot neon -march=armv8.2-a+dotprod -DWITH_HALF_KERNELS)
  instruction_set(neoni8mm neon -march=armv8.2-a+dotprod+i8mm -DWITH_HALF_KERNELS)
  if(TARGET neondot)
    # The same bodies once more, on lanes of float16, for those two to call.
    set(half_kernels block conv depthwise elementwise spectral stage winograd
                     gemm/activate gemm/f16 gemm/f16_in_parts)
    list(TRANSFORM half_kernels REPLACE "(.+)" "kernels/\\1.c")
    compile_kernels(neonfp16 neonfp16 "${half_kernels}" -march=armv8.2-a+fp16)
  endif()
  # Pages are 16 KiB on a Raspberry Pi 5, and 64 KiB on some servers.
  target_link_options(convlet PRIVATE -Wl,-z,max-page-size=65536)
endif()

find_package(Threads REQUIRED)
target_compile_definitions(convlet PRIVATE "INSTRUCTION_SETS=${sets}")
target_link_libraries(convlet PRIVATE Threads::Threads m)

if(SKBUILD)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  file(GLOB headers include/*.h)
  add_custom_command(
    OUTPUT _ffi.py
    COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/write_binding.py _ffi.py
    DEPENDS write_binding.py ${headers})
  add_custom_target(binding ALL DEPENDS _ffi.py)
  install(TARGETS convlet LIBRARY DESTINATION convlet)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/_ffi.py DESTINATION convlet)
  install(DIRECTORY ../models DESTINATION convlet FILES_MATCHING PATTERN model.toml)
endif()
