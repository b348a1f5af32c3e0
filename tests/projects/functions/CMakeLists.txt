cmake_minimum_required(VERSION 3.18)
project(twice CXX)
set(CMAKE_CXX_STANDARD 17)
include_directories(../kernels/include)

add_executable(twice twice.cpp)

add_executable(twice_on_acl twice.cpp stand_in/acl.cpp)
target_include_directories(twice_on_acl PRIVATE stand_in)
target_compile_definitions(twice_on_acl PRIVATE ON_ACL)

add_executable(sums sums.cpp)
