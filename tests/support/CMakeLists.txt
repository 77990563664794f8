# The harness for tests that run real processes. It uses only the public headers, and leaves the choice between the
# shared and the static library to the program.
find_package(tl-expected REQUIRED)
set(sources checks.cpp end.cpp environment.cpp memory.cpp network.cpp parts.cpp play.cpp relay.cpp resources.cpp
  sockets.cpp steps.cpp variants.cpp)
add_library(yonder_test_support STATIC ${sources})
target_include_directories(yonder_test_support PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(yonder_test_support PUBLIC yonder_test_flags tl::expected)
target_precompile_headers(yonder_test_support REUSE_FROM yonder_test_main)
yonder_compile_together(yonder_test_support ${sources})

# Replaces operator new, so a program has to ask for it.
add_library(yonder_test_allocations OBJECT allocations.cpp)
target_link_libraries(yonder_test_allocations PRIVATE yonder_test_flags)
# Clang's C++ driver would force in the thread sanitizer's operator new, which cannot be replaced.
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang AND YONDER_SANITIZE MATCHES thread)
  target_link_options(yonder_test_allocations INTERFACE --driver-mode=gcc)
  target_link_libraries(yonder_test_allocations INTERFACE stdc++ m)
endif()
