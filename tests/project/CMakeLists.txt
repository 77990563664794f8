if(NOT YONDER_TOOLS)
  return()
endif()

yonder_add_python_tests(project examples)
# These do not depend on how the library was compiled.
if(NOT YONDER_SANITIZE)
  yonder_add_python_tests(project docs exports headers layers package)
endif()
