find_package(PkgConfig REQUIRED)

add_library(yonder_bench_arguments OBJECT arguments.cpp)
# Not an include directory, where the script `compare` would hide the standard header.
target_compile_options(yonder_bench_arguments PUBLIC -iquote${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(yonder_bench_arguments PUBLIC yonder_commands)

add_executable(yonder-limits limits.cpp bare_socket.cpp)
add_executable(yonder-scenarios scenarios.cpp scenario_server.cpp)
foreach(program yonder-limits yonder-scenarios)
  target_link_libraries(${program} PRIVATE yonder_bench_arguments)
endforeach()
pkg_check_modules(bench_openssl REQUIRED IMPORTED_TARGET libssl)
target_link_libraries(yonder-limits PRIVATE PkgConfig::bench_openssl)

# A file in programs/ is a whole program.
file(GLOB programs CONFIGURE_DEPENDS programs/*.cpp)
foreach(source IN LISTS programs)
  cmake_path(GET source STEM name)
  add_executable(yonder-${name} ${source})
  target_link_libraries(yonder-${name} PRIVATE yonder_bench_arguments)
endforeach()

# These are built as a user's program is: on the shared library and its public headers alone.
file(GLOB everyday_sources CONFIGURE_DEPENDS programs/everyday/*.cpp)
add_executable(yonder-everyday ${everyday_sources})
target_link_libraries(yonder-everyday PRIVATE yonder::yonder)
target_compile_options(yonder-everyday PRIVATE $<$<CONFIG:Release>:-O2>)
set_target_properties(yonder-everyday PROPERTIES UNITY_BUILD ${YONDER_UNITY})
