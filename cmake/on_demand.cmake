# yonder_load_on_demand(NAME USER archive PACKAGES package... ERROR code REMEDY text)
#
# Makes the static library NAME, to be linked in place of these pkg-config packages. It has a stub for each of their
# functions that the target USER calls. The first call loads them all, or throws an Error with that code and remedy.
#
# At build time this file runs as a script, which writes the stubs.

function(yonder_soname_of library variable)
  execute_process(COMMAND ${CMAKE_OBJDUMP} -p ${library} OUTPUT_VARIABLE headers COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCH "SONAME +([^\n]+)" unused "${headers}")
  set(${variable} ${CMAKE_MATCH_1} PARENT_SCOPE)
endfunction()

function(yonder_load_on_demand name)
  cmake_parse_arguments(PARSE_ARGV 1 given "" "USER;ERROR;REMEDY" PACKAGES)
  pkg_check_modules(${name} REQUIRED ${given_PACKAGES})
  list(REMOVE_DUPLICATES ${name}_LINK_LIBRARIES)
  set(script ${CMAKE_CURRENT_FUNCTION_LIST_FILE})
  add_custom_command(OUTPUT ${name}.cpp
    COMMAND ${CMAKE_COMMAND} -DCMAKE_NM=${CMAKE_NM} -DCMAKE_OBJDUMP=${CMAKE_OBJDUMP} -Doutput=${name}.cpp
      -Duser=$<TARGET_FILE:${given_USER}> "-Dlibraries=${${name}_LINK_LIBRARIES}"
      -Derror=${given_ERROR} -Dremedy=${given_REMEDY} -P ${script}
    DEPENDS ${given_USER} ${script} ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/on_demand.cpp.in VERBATIM)
  add_library(${name} STATIC EXCLUDE_FROM_ALL ${name}.cpp)
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(${name} PRIVATE tl::expected ${CMAKE_DL_LIBS})
endfunction()

if(NOT CMAKE_SCRIPT_MODE_FILE)
  return()
endif()

execute_process(COMMAND ${CMAKE_NM} --undefined-only ${user} OUTPUT_VARIABLE called COMMAND_ERROR_IS_FATAL ANY)
# Leaving out the names of C++ shortens the searches below.
string(REGEX MATCHALL " U (_[^Z]|[^_])[^\n]*\n" called "${called}")
list(REMOVE_DUPLICATES called)
set(count 0)
foreach(library IN LISTS libraries)
  yonder_soname_of(${library} soname)
  execute_process(COMMAND ${CMAKE_NM} --dynamic --defined-only ${library}
    OUTPUT_VARIABLE defined COMMAND_ERROR_IS_FATAL ANY)
  # A function has no version, or its default one follows @@.
  string(REGEX MATCHALL " T [A-Za-z0-9_]+(@@[^\n]+)?\n" functions "${defined}")
  foreach(function IN LISTS functions)
    string(REGEX MATCH " T ([A-Za-z0-9_]+)@*([^\n]*)" unused "${function}")
    string(FIND "${called}" " U ${CMAKE_MATCH_1}\n" place)
    if(place GREATER_EQUAL 0)
      string(APPEND symbols "    Symbol{\"${soname}\", \"${CMAKE_MATCH_1}\", \"${CMAKE_MATCH_2}\"},\n")
      string(APPEND stubs "YONDER_STUB(${CMAKE_MATCH_1}, ${count})\n")
      math(EXPR count "${count} + 1")
    endif()
  endforeach()
endforeach()
configure_file(${CMAKE_CURRENT_LIST_DIR}/on_demand.cpp.in ${output} @ONLY)
file(TOUCH ${output})
