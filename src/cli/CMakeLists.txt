find_package(fmt REQUIRED)
find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

# Everything but main, so that the benchmarks and tests can share it.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
add_library(yonder_commands STATIC ${sources})
target_include_directories(yonder_commands PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(yonder_commands PUBLIC yonder::yonder_static fmt::fmt PRIVATE nlohmann_json::nlohmann_json)

add_executable(yonder_cli main.cpp)
set_target_properties(yonder_cli PROPERTIES OUTPUT_NAME yonder)
target_compile_definitions(yonder_cli PRIVATE YONDER_VERSION="${PROJECT_VERSION}")
target_link_libraries(yonder_cli PRIVATE yonder_commands CLI11::CLI11)

# Optimising CLI11 and nlohmann-json takes long, and gains nothing here.
set_source_files_properties(main.cpp info.cpp json.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_UNITY_BUILD_INCLUSION ON)
