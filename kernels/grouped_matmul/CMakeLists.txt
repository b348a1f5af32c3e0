add_executable(grouped_matmul main.cpp grouped.cpp)
target_link_libraries(grouped_matmul PRIVATE runtime)
# The host's own work is not timed, and optimising it would double the build's time.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -Og)
