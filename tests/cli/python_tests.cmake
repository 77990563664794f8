find_package(Python3 3.9 REQUIRED COMPONENTS Interpreter)

# Adds NAME_test.py of the current folder, for each NAME, as the test GROUP.NAME.
function(yonder_add_python_tests group)
  set(environment PYTHONPATH=${CMAKE_CURRENT_FUNCTION_LIST_DIR} PYTHONDONTWRITEBYTECODE=1
    YONDER_BUILD=${PROJECT_BINARY_DIR} CXX=${CMAKE_CXX_COMPILER})
  foreach(name IN LISTS ARGN)
    add_test(NAME ${group}.${name} COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/${name}_test.py)
    set_tests_properties(${group}.${name} PROPERTIES ENVIRONMENT "${environment}")
  endforeach()
endfunction()
