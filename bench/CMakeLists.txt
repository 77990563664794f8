add_library(yonder_bench_arguments OBJECT arguments.cpp)
target_link_libraries(yonder_bench_arguments PUBLIC yonder_commands)

add_executable(yonder-limits limits.cpp bare_socket.cpp)
add_executable(yonder-scenarios scenarios.cpp scenario_server.cpp)
foreach(program yonder-limits yonder-scenarios)
  target_link_libraries(${program} PRIVATE yonder_bench_arguments)
endforeach()
