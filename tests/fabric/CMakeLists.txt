file(GLOB sources CONFIGURE_DEPENDS *.cpp)
yonder_add_test(fabric_test SOURCES ${sources} LIBRARIES yonder_test_support yonder_test_allocations)
yonder_compile_together(fabric_test ${sources})
