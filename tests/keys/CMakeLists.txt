set(sources admission_test.cpp key_file_test.cpp records_test.cpp)
yonder_add_test(keys_test SOURCES ${sources} PRIVATE_API LIBRARIES yonder_test_support)
yonder_compile_together(keys_test ${sources})

if(YONDER_TOOLS AND NOT YONDER_SANITIZE)
  yonder_add_python_tests(keys commands)
endif()

# The suite and the fault tests again, with a key. That changes all of iwarp, but only the handshake of shm. Most
# tests that make thousands of connections are left to the long run.
if(NOT YONDER_SANITIZE)
  set(filter "*/iwarp*:*Connecting.*:*Limits.*:*Listeners.*:Sandboxes.*:SocketFiles.*:NoPrivileges.*")
  string(APPEND filter "-Closing.AtBothEndsTogether*:Shortages.WhileConnecting*:LongRuns.*"
    ":DamagedStreams.*adopted:DamagedStreams.WithChecksums*")
  foreach(program suite faults)
    add_test(NAME keys.${program}
      COMMAND sh ${CMAKE_CURRENT_SOURCE_DIR}/with_key $<TARGET_FILE:${program}_test> ${filter})
  endforeach()
endif()
