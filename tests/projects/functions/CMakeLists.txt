cmake_minimum_required(VERSION 3.18)
project(twice CXX)
set(CMAKE_CXX_STANDARD 17)
include_directories(../kernels/include)

add_executable(twice twice.cpp)

if(DEFINED ENV{ASCEND_HOME_PATH})
  add_executable(twice_on_acl twice.cpp)
  target_include_directories(twice_on_acl PRIVATE $ENV{ASCEND_HOME_PATH}/include)
  target_link_libraries(twice_on_acl PRIVATE $ENV{ASCEND_HOME_PATH}/libascendcl.so)
  target_compile_definitions(twice_on_acl PRIVATE ON_ACL)
endif()

add_executable(sums sums.cpp)
