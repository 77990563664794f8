set(sources codec_test.cpp library_test.cpp transport_test.cpp)
yonder_add_test(ninep_test PRIVATE_API SOURCES ${sources} LIBRARIES yonder_test_support)
yonder_compile_together(ninep_test ${sources})

yonder_add_fuzzer(fuzz_ninep TARGETS ninep SOURCES fuzz.cpp PARSERS base/errors.cpp ninep/codec.cpp)

if(YONDER_TOOLS)
  # It is loaded into programs that bring their own sanitizer.
  add_library(slow_disk MODULE slow_disk.cpp)
  target_compile_options(slow_disk PRIVATE -fno-sanitize=all)
  target_link_options(slow_disk PRIVATE -fno-sanitize=all)
  set_target_properties(slow_disk PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  yonder_add_python_tests(ninep confinement fs other_servers replacing requests serve)
endif()
