file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(example_${name} ${source})
  # They do too little for optimising to pay.
  target_compile_options(example_${name} PRIVATE -O0)
  target_link_libraries(example_${name} PRIVATE yonder::yonder)
  if(first)
    target_precompile_headers(example_${name} REUSE_FROM ${first})
  else()
    set(first example_${name})
    target_precompile_headers(${first} PRIVATE <iostream> <thread> <yonder/yonder.hpp>)
  endif()
  set_target_properties(example_${name} PROPERTIES
    OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endforeach()

# The project enables no C compiler, and one of another make would bring its own sanitizer runtime.
get_directory_property(c_flags COMPILE_OPTIONS)
add_custom_command(OUTPUT from_c.o
  COMMAND ${CMAKE_CXX_COMPILER} -x c -std=c99 -Wpedantic -fPIE ${c_flags} -I ${PROJECT_SOURCE_DIR}/include
    -c ${CMAKE_CURRENT_SOURCE_DIR}/from_c.c -o from_c.o
  DEPENDS from_c.c ${PROJECT_SOURCE_DIR}/include/yonder/yonder.h
  COMMAND_EXPAND_LISTS)
add_executable(example_from_c from_c.o)
target_link_libraries(example_from_c PRIVATE yonder::yonder)
set_target_properties(example_from_c PROPERTIES
  LINKER_LANGUAGE CXX OUTPUT_NAME from_c RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
