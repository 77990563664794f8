find_package(GTest REQUIRED)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(rapidcheck REQUIRED)

# Optimising tests would cost far more compile time than it saves in running them. Every target that shares the
# precompiled header needs the same flags.
add_library(yonder_test_flags INTERFACE)
target_compile_options(yonder_test_flags INTERFACE -O0)
target_include_directories(yonder_test_flags INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(yonder_test_flags INTERFACE GTest::gtest Threads::Threads)

add_library(yonder_test_main OBJECT support/main.cpp)
target_link_libraries(yonder_test_main PUBLIC yonder_test_flags)
target_precompile_headers(yonder_test_main PRIVATE support/precompiled.hpp)

# yonder_add_test(NAME SOURCES file... [PRIVATE_API] [LIBRARIES target...] [SHARDS count])
#
# Builds a GoogleTest program, with one ctest entry for each shard. It links the shared library, as users do.
# PRIVATE_API links the static one instead, with fmt and RapidCheck, and lets the sources include from src/.
function(yonder_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "PRIVATE_API" "SHARDS" "SOURCES;LIBRARIES")
  add_executable(${name} ${test_SOURCES})
  target_precompile_headers(${name} REUSE_FROM yonder_test_main)
  target_link_libraries(${name} PRIVATE yonder_test_main ${test_LIBRARIES})
  if(test_PRIVATE_API)
    target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
    target_link_libraries(${name} PRIVATE yonder_static fmt::fmt rapidcheck)
  else()
    target_link_libraries(${name} PRIVATE yonder)
  endif()

  if(NOT test_SHARDS)
    add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
    return()
  endif()
  foreach(shard RANGE 1 ${test_SHARDS})
    math(EXPR index "${shard} - 1")
    add_test(NAME ${name}.${shard} COMMAND ${name} --gtest_brief=1)
    set_tests_properties(${name}.${shard} PROPERTIES
      ENVIRONMENT "GTEST_TOTAL_SHARDS=${test_SHARDS};GTEST_SHARD_INDEX=${index}")
  endforeach()
endfunction()

# yonder_compile_together(TARGET file...)
#
# Compiles these sources of a target as one unit, which halves their compile time: most of it goes to templates that
# all of them use. Their private names must differ. Tools that read single files turn precompiled headers off, and
# this with them.
function(yonder_compile_together target first)
  if(CMAKE_DISABLE_PRECOMPILE_HEADERS)
    return()
  endif()
  cmake_path(GET first STEM group)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  set_source_files_properties(${first} ${ARGN} PROPERTIES UNITY_GROUP ${group})
  # GCC takes each included source for a header.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
endfunction()

include(../cmake/fuzz.cmake)
include(cli/python_tests.cmake)

file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
if(YONDER_SANITIZE MATCHES thread)
  # These commands have one thread of their own.
  list(FILTER lists EXCLUDE REGEX "/(cli|cluster|tools)/CMakeLists\\.txt$")
endif()
foreach(list IN LISTS lists)
  cmake_path(GET list PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
