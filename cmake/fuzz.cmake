# yonder_add_fuzzer(PROGRAM TARGETS name... SOURCES file... PARSERS file... [LIBRARIES target...])
#
# Builds a libFuzzer program where that is of use: with Clang and the address sanitizer. PARSERS, below src/, are
# compiled again with coverage. Each target is a short test that starts from corpus/NAME; the program learns which
# from YONDER_FUZZ. For a long run: YONDER_FUZZ=NAME PROGRAM -max_total_time=600 SCRATCH_FOLDER corpus/NAME
function(yonder_add_fuzzer program)
  if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang" OR NOT YONDER_SANITIZE MATCHES "address")
    return()
  endif()
  cmake_parse_arguments(PARSE_ARGV 1 fuzz "" "" "TARGETS;SOURCES;PARSERS;LIBRARIES")
  find_package(tl-expected REQUIRED)
  list(TRANSFORM fuzz_PARSERS PREPEND ${PROJECT_SOURCE_DIR}/src/)
  add_executable(${program} ${fuzz_SOURCES} ${fuzz_PARSERS})
  if(YONDER_UNITY)
    yonder_unify_folders(${program})
  endif()
  target_include_directories(${program} PRIVATE
    ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
  target_compile_options(${program} PRIVATE -fsanitize=fuzzer)
  target_link_options(${program} PRIVATE -fsanitize=fuzzer)
  target_link_libraries(${program} PRIVATE fmt::fmt tl::expected ${fuzz_LIBRARIES})
  foreach(name IN LISTS fuzz_TARGETS)
    file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/found/${name})
    add_test(NAME fuzz.${name} COMMAND ${program} -seed=1 -runs=20000 -max_total_time=5
      ${CMAKE_CURRENT_BINARY_DIR}/found/${name} ${CMAKE_CURRENT_SOURCE_DIR}/corpus/${name})
    set_tests_properties(fuzz.${name} PROPERTIES ENVIRONMENT YONDER_FUZZ=${name})
  endforeach()
endfunction()
