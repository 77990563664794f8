find_package(PkgConfig REQUIRED)
pkg_check_modules(fuzz_isal REQUIRED IMPORTED_TARGET libisal)
yonder_add_fuzzer(fuzz_parsers TARGETS address check datagram endpoint file_message hello key_file manual_hello managed mpa rdmap remote stream SOURCES parsers.cpp
  PARSERS base/address.cpp base/errors.cpp connection/protocol/managed.cpp connection/memory/remote.cpp device/endpoint.cpp
    soft/fault.cpp soft/iwarp/decoder.cpp soft/iwarp/encoder.cpp soft/iwarp/mpa.cpp soft/iwarp/rdmap.cpp
    soft/iwarp/requester.cpp soft/iwarp/responder.cpp soft/iwarp/segment.cpp soft/memory/key_table.cpp
    base/descriptor.cpp base/fork.cpp base/preshared_keys.cpp soft/shm/hello.cpp
  LIBRARIES PkgConfig::fuzz_isal)

# All of the folder, since the library has it as one object file.
file(GLOB shm_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/src/soft/shm/*.cpp)
yonder_add_fuzzer(fuzz_shm TARGETS shm SOURCES shm.cpp PARSERS ${shm_sources} LIBRARIES yonder_static)
