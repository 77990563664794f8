# The project enables no C compiler, and one of another make would bring its own sanitizer runtime.
set(plugin_source ${PROJECT_SOURCE_DIR}/examples/plugin)
set(plugin ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/table.so)
get_directory_property(plugin_flags COMPILE_OPTIONS)
add_custom_command(OUTPUT ${plugin}
  COMMAND ${CMAKE_CXX_COMPILER} -x c -std=c99 -Wpedantic -shared -fPIC -g ${plugin_flags}
    -I ${PROJECT_SOURCE_DIR}/include ${plugin_source}/table.c -o ${plugin}
  DEPENDS ${plugin_source}/table.c ${plugin_source}/table.h ${PROJECT_SOURCE_DIR}/include/yonder/offload/plugin.h
  COMMAND_EXPAND_LISTS)
add_custom_target(offload_table_plugin DEPENDS ${plugin})

set(sources scene.cpp probe.cpp control_test.cpp failures_test.cpp format_test.cpp operations_test.cpp
  plugins_test.cpp untrusted_test.cpp)
yonder_add_test(offload_test PRIVATE_API SOURCES ${sources} LIBRARIES yonder_test_support yonder_test_allocations)
yonder_compile_together(offload_test ${sources})
target_include_directories(offload_test PRIVATE ${PROJECT_SOURCE_DIR}/examples)
add_dependencies(offload_test offload_table_plugin)

yonder_add_fuzzer(fuzz_offload TARGETS offload_calls offload_values SOURCES fuzz.cpp
  PARSERS base/errors.cpp offload/builtin.cpp offload/format.cpp)

if(YONDER_TOOLS)
  yonder_add_python_tests(offload commands)
  if(NOT YONDER_SANITIZE)
    yonder_add_python_tests(offload loading)
  endif()
endif()
