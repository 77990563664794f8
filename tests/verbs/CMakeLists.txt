if(YONDER_TOOLS)
  yonder_add_python_tests(cli info check)
endif()

if(NOT YONDER_VERBS)
  return()
endif()

set(sources gid.cpp addressing.cpp loopback.cpp handshake.cpp memory.cpp requests.cpp by_hand.cpp events.cpp
  data_path.cpp recent_keys.cpp provider_faults.cpp profiled.cpp)
yonder_add_test(verbs_test PRIVATE_API SOURCES ${sources} LIBRARIES yonder_test_support yonder_test_allocations)
yonder_compile_together(verbs_test ${sources})
# The tests that need a device are run by lab/run.
set_tests_properties(verbs_test PROPERTIES ENVIRONMENT "GTEST_FILTER=-Lab*")

# Models of real NICs, in front of the library of `yonder run`. The thread sanitizer would take that library's
# thread, which stands in for a NIC's DMA, for a race.
if(YONDER_TOOLS AND NOT YONDER_SANITIZE MATCHES thread)
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(yonder_verbs REQUIRED libibverbs librdmacm)
  add_library(yonder_profiles SHARED profiles/device.cpp profiles/keys.cpp profiles/queues.cpp)
  set_target_properties(yonder_profiles PROPERTIES OUTPUT_NAME yonder-profiles NO_SONAME ON)
  target_compile_options(yonder_profiles PRIVATE -O1)
  target_include_directories(yonder_profiles PRIVATE ${yonder_verbs_INCLUDE_DIRS})
  target_link_options(yonder_profiles PRIVATE LINKER:-soname,libmlx5.so.1)
  set(profiles mlx5 irdma_iwarp bnxt_re faulty)
  # These two mostly combine the traits of the others, and a sanitizer makes each run long.
  if(NOT YONDER_SANITIZE)
    list(APPEND profiles irdma_roce cxgb4)
  endif()
  foreach(profile IN LISTS profiles)
    add_test(NAME profile.${profile}
      COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/profiles_test.py ${profile})
    set_tests_properties(profile.${profile} PROPERTIES ENVIRONMENT
      "PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/cli;PYTHONDONTWRITEBYTECODE=1;YONDER_BUILD=${PROJECT_BINARY_DIR}")
  endforeach()
endif()

# The two ends of the lab's checks between hosts.
add_executable(lab_peer peer.cpp pingpong.cpp)
target_link_libraries(lab_peer PRIVATE yonder_test_support yonder_static)
target_precompile_headers(lab_peer REUSE_FROM yonder_test_main)
