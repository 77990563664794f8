# libFuzzer comes with Clang, and needs the address sanitizer to be of use.
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang" OR NOT YONDER_SANITIZE MATCHES "address")
  return()
endif()

# The parsers are compiled again, with coverage.
find_package(PkgConfig REQUIRED)
find_package(tl-expected REQUIRED)
pkg_check_modules(fuzz_isal REQUIRED IMPORTED_TARGET libisal)
set(parsers base/address.cpp base/errors.cpp connection/managed.cpp connection/remote.cpp
  soft/iwarp/decoder.cpp soft/iwarp/mpa.cpp soft/iwarp/segment.cpp)
list(TRANSFORM parsers PREPEND ${PROJECT_SOURCE_DIR}/src/)
add_executable(fuzz_parsers parsers.cpp ${parsers})
target_include_directories(fuzz_parsers PRIVATE
  ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(fuzz_parsers PRIVATE -fsanitize=fuzzer)
target_link_options(fuzz_parsers PRIVATE -fsanitize=fuzzer)
target_link_libraries(fuzz_parsers PRIVATE fmt::fmt tl::expected PkgConfig::fuzz_isal)

# For a long run: YONDER_FUZZ=NAME fuzz_parsers -max_total_time=600 SCRATCH_FOLDER corpus/NAME
foreach(name address managed mpa remote stream)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${name})
  add_test(NAME fuzz.${name} COMMAND fuzz_parsers -seed=1 -runs=20000 -max_total_time=5
    ${CMAKE_CURRENT_BINARY_DIR}/${name} ${CMAKE_CURRENT_SOURCE_DIR}/corpus/${name})
  set_tests_properties(fuzz.${name} PROPERTIES ENVIRONMENT YONDER_FUZZ=${name})
endforeach()
