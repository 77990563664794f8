set(sources base_test.cpp flow_control_test.cpp iwarp_test.cpp keepalive_test.cpp managed_test.cpp protocols_test.cpp rdmap_test.cpp reactor_test.cpp ring_copier_test.cpp spinner_test.cpp)
yonder_add_test(unit_test PRIVATE_API SOURCES ${sources})
yonder_compile_together(unit_test ${sources})
target_sources(unit_test PRIVATE shared_memory_test.cpp)
