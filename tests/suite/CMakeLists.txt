file(GLOB connection_sources CONFIGURE_DEPENDS connections/*.cpp)
file(GLOB queue_sources CONFIGURE_DEPENDS queues/*.cpp)
yonder_add_test(suite_test SOURCES ${connection_sources} ${queue_sources} SHARDS 2
  LIBRARIES yonder_test_support yonder_test_allocations)
yonder_compile_together(suite_test ${connection_sources})
yonder_compile_together(suite_test ${queue_sources})
