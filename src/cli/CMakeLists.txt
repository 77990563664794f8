find_package(fmt REQUIRED)
find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(yonder_pcap REQUIRED IMPORTED_TARGET libpcap)

# Everything but main, so that the benchmarks and tests can share it.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
add_library(yonder_commands STATIC ${sources})
target_compile_options(yonder_commands PRIVATE $<$<CONFIG:Release>:-O2>)
if(YONDER_SANITIZE)
  target_compile_options(yonder_commands PRIVATE -O0)
endif()
target_include_directories(yonder_commands PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(yonder_commands PUBLIC yonder::yonder_static fmt::fmt
  PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json PkgConfig::yonder_pcap)
set_source_files_properties(arguments.cpp PROPERTIES COMPILE_DEFINITIONS YONDER_VERSION="${PROJECT_VERSION}")

add_executable(yonder_cli main.cpp)
set_target_properties(yonder_cli PROPERTIES OUTPUT_NAME yonder)
target_link_libraries(yonder_cli PRIVATE yonder_commands)

# Optimising CLI11 and nlohmann-json takes long, and gains nothing here.
set_source_files_properties(arguments.cpp info.cpp json.cpp stats/report.cpp PROPERTIES
  COMPILE_OPTIONS -O0 SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON)
