find_package(PkgConfig REQUIRED)
pkg_check_modules(fuzz_isal REQUIRED IMPORTED_TARGET libisal)
yonder_add_fuzzer(fuzz_parsers TARGETS address datagram endpoint introduction managed mpa remote stream SOURCES parsers.cpp
  PARSERS base/address.cpp base/errors.cpp connection/protocol/managed.cpp connection/memory/remote.cpp device/endpoint.cpp
    soft/iwarp/decoder.cpp soft/iwarp/mpa.cpp soft/iwarp/segment.cpp
  LIBRARIES PkgConfig::fuzz_isal)
