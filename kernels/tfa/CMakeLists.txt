# One head's tiles, which the attention kernel uses too.
add_library(tfa_tiles STATIC attention.cpp dumps.cpp factor.cpp factor_avx2.cpp rows.cpp rows_avx2.cpp)
target_link_libraries(tfa_tiles PUBLIC runtime)

add_executable(tfa main.cpp)
target_link_libraries(tfa PRIVATE tfa_tiles)
