file(GLOB tests CONFIGURE_DEPENDS *_test.cpp)
# It includes no private header. It links the static library so that the linker can divert its system calls.
yonder_add_test(faults_test SOURCES holdings.cpp model.cpp system_calls.cpp ${tests} PRIVATE_API SHARDS 2
  LIBRARIES yonder_test_support yonder_test_allocations)
yonder_compile_together(faults_test holdings.cpp model.cpp system_calls.cpp ${tests})

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS system_calls.cpp)
file(STRINGS system_calls.cpp calls REGEX "^YONDER_DIVERT\\(")
list(TRANSFORM calls REPLACE "^YONDER_DIVERT\\(([a-z0-9_]+),.*" "LINKER:--wrap=\\1")
target_link_options(faults_test PRIVATE ${calls} LINKER:--wrap=pipe)
