if(NOT YONDER_TOOLS)
  return()
endif()

yonder_add_test(tools_test SOURCES recording_test.cpp LIBRARIES yonder_commands PRIVATE_API)

yonder_add_python_tests(tools cat rcat tap replay)

find_package(PkgConfig REQUIRED)
pkg_check_modules(fuzz_pcap REQUIRED IMPORTED_TARGET libpcap)
yonder_add_fuzzer(fuzz_recording TARGETS recording SOURCES fuzz.cpp
  PARSERS cli/recording/capture.cpp cli/recording/connections.cpp cli/recording/packet.cpp cli/recording/pcapng.cpp
    cli/recording/reader.cpp
  LIBRARIES PkgConfig::fuzz_pcap)
