# libFuzzer comes with Clang, and needs the address sanitizer to be of use.
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang" OR NOT YONDER_SANITIZE MATCHES "address")
  return()
endif()

# The parsers are compiled again, with coverage, and take the place of their copies in the static library.
set(parsers base/address.cpp connection/managed.cpp connection/remote.cpp
  soft/iwarp/decoder.cpp soft/iwarp/mpa.cpp soft/iwarp/segment.cpp)
list(TRANSFORM parsers PREPEND ${PROJECT_SOURCE_DIR}/src/)
add_executable(fuzz_parsers parsers.cpp ${parsers})
target_include_directories(fuzz_parsers PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(fuzz_parsers PRIVATE -fsanitize=fuzzer)
target_link_options(fuzz_parsers PRIVATE -fsanitize=fuzzer)
target_link_libraries(fuzz_parsers PRIVATE yonder_static fmt::fmt)

# For a long run: YONDER_FUZZ=NAME fuzz_parsers -max_total_time=600 SCRATCH_FOLDER corpus/NAME
foreach(name address managed mpa remote stream)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${name})
  add_test(NAME fuzz.${name} COMMAND fuzz_parsers -seed=1 -runs=20000 -max_total_time=5
    ${CMAKE_CURRENT_BINARY_DIR}/${name} ${CMAKE_CURRENT_SOURCE_DIR}/corpus/${name})
  set_tests_properties(fuzz.${name} PROPERTIES ENVIRONMENT YONDER_FUZZ=${name})
endforeach()
