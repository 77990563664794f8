if(NOT YONDER_TOOLS)
  return()
endif()

yonder_add_test(cluster_test SOURCES parts_test.cpp LIBRARIES yonder_commands PRIVATE_API)
yonder_add_python_tests(cluster local hosts)
yonder_add_fuzzer(fuzz_cluster TARGETS cluster SOURCES fuzz.cpp PARSERS meeting/note.cpp)
