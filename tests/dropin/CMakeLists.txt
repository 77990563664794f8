if(NOT YONDER_TOOLS)
  return()
endif()
if(NOT YONDER_VERBS)
  yonder_add_python_tests(dropin absent)
  return()
endif()

# It knows nothing of yonder: lab/groups/dropin.sh runs the same program on rxe.
find_package(PkgConfig REQUIRED)
pkg_check_modules(yonder_verbs REQUIRED IMPORTED_TARGET libibverbs librdmacm)
set(sources plain/main.cpp plain/rig.cpp plain/transfers.cpp plain/failures.cpp plain/events.cpp plain/manager.cpp
  plain/soft_only.cpp plain/windows.cpp)
add_executable(plain_verbs ${sources})
target_compile_options(plain_verbs PRIVATE -O0 -Wno-missing-field-initializers -Wno-deprecated-enum-enum-conversion)
target_link_libraries(plain_verbs PRIVATE PkgConfig::yonder_verbs Threads::Threads)
yonder_compile_together(plain_verbs ${sources})

yonder_add_python_tests(dropin plain)
# Debian's programs cannot load a library that needs a sanitizer's runtime.
if(NOT YONDER_SANITIZE)
  yonder_add_python_tests(dropin command exports discovery examples perftest applications)
endif()
