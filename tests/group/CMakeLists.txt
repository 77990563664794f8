file(GLOB tests CONFIGURE_DEPENDS *_test.cpp)
yonder_add_test(group_test SOURCES ${tests} PRIVATE_API LIBRARIES yonder_test_support SHARDS 2)
yonder_compile_together(group_test ${tests})
yonder_add_fuzzer(fuzz_group TARGETS group SOURCES fuzz.cpp PARSERS group/wire.cpp)

if(YONDER_TOOLS)
  yonder_add_python_tests(group launchers)
endif()
