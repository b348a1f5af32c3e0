cmake_minimum_required(VERSION 3.18)
project(kernelgold_kernels LANGUAGES CXX)

option(KERNELGOLD_WERROR "Turn a strict set of warnings into errors" OFF)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")

# The operators fix where each rounding happens, so the compiler must not fuse a * b + c.
# Nothing reads floating-point exception flags, and saying so lets loops with comparisons vectorise.
add_compile_options(-ffp-contract=off -fno-trapping-math -Wall -Wextra)
if(KERNELGOLD_WERROR)
  add_compile_options(
    -Werror -Wpedantic -Wconversion -Wsign-conversion -Wdouble-promotion -Wshadow -Wcast-qual
    -Wold-style-cast -Wnon-virtual-dtor -Wformat=2 -Wundef)
endif()

add_subdirectory(runtime)
add_subdirectory(dispatch)
add_subdirectory(combine)
add_subdirectory(matmul)
add_subdirectory(w4a8)
add_subdirectory(tfa)
add_subdirectory(attention)
add_subdirectory(grouped_matmul)
