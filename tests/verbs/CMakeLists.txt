if(YONDER_TOOLS)
  yonder_add_python_tests(cli info)
endif()

if(NOT YONDER_VERBS)
  return()
endif()

set(sources gid.cpp addressing.cpp loopback.cpp handshake.cpp memory.cpp requests.cpp by_hand.cpp events.cpp)
yonder_add_test(verbs_test PRIVATE_API SOURCES ${sources} LIBRARIES yonder_test_support yonder_test_allocations)
yonder_compile_together(verbs_test ${sources})
# The tests that need a device are run by lab/run.
set_tests_properties(verbs_test PROPERTIES ENVIRONMENT "GTEST_FILTER=-Lab*")

# The two ends of the lab's checks between hosts.
add_executable(lab_peer peer.cpp pingpong.cpp)
target_link_libraries(lab_peer PRIVATE yonder_test_support yonder_static)
target_precompile_headers(lab_peer REUSE_FROM yonder_test_main)
