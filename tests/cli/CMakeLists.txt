if(NOT YONDER_TOOLS)
  return()
endif()

yonder_add_test(cli_test SOURCES bench_parts_test.cpp units_test.cpp LIBRARIES yonder_commands PRIVATE_API)

yonder_add_python_tests(cli bench bench_faults ping socket_files usage)
if(NOT YONDER_SANITIZE)
  yonder_add_python_tests(cli descriptor_limit measuring_scripts)
endif()
