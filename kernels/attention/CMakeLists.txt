add_executable(attention main.cpp batch.cpp)
target_link_libraries(attention PRIVATE tfa_tiles)
# The host's own work is not timed, and optimising it would double the build's time.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -Og)
