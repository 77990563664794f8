file(GLOB tests CONFIGURE_DEPENDS *_test.cpp)
yonder_add_test(manager_test SOURCES ${tests} PRIVATE_API LIBRARIES yonder_test_support)
yonder_compile_together(manager_test ${tests})

if(YONDER_TOOLS)
  yonder_add_python_tests(manager stats)
endif()
