cmake_minimum_required(VERSION 3.18)
project(rmsnorm CXX)

add_executable(rmsnorm rmsnorm.cpp)
target_compile_features(rmsnorm PRIVATE cxx_std_17)
target_compile_options(rmsnorm PRIVATE -O2)
target_include_directories(rmsnorm PRIVATE ../../../kernels/include)
