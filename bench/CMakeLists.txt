add_library(yonder_bench_arguments OBJECT arguments.cpp)
# Not an include directory, where the script `compare` would hide the standard header.
target_compile_options(yonder_bench_arguments PUBLIC -iquote${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(yonder_bench_arguments PUBLIC yonder_commands)

add_executable(yonder-limits limits.cpp bare_socket.cpp)
add_executable(yonder-scenarios scenarios.cpp scenario_server.cpp)
foreach(program yonder-limits yonder-scenarios)
  target_link_libraries(${program} PRIVATE yonder_bench_arguments)
endforeach()

# A file in programs/ is a whole program.
file(GLOB programs CONFIGURE_DEPENDS programs/*.cpp)
foreach(source IN LISTS programs)
  cmake_path(GET source STEM name)
  add_executable(yonder-${name} ${source})
  target_link_libraries(yonder-${name} PRIVATE yonder_bench_arguments)
endforeach()
