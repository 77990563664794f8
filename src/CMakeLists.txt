find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(tl-expected REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(yonder_isal REQUIRED IMPORTED_TARGET libisal)
pkg_check_modules(yonder_openssl REQUIRED IMPORTED_TARGET libssl>=3 libcrypto)

file(GLOB_RECURSE yonder_core_sources CONFIGURE_DEPENDS base/*.cpp device/*.cpp soft/*.cpp connection/*.cpp)
file(GLOB_RECURSE yonder_rest_sources CONFIGURE_DEPENDS rdma/*.cpp manager/*.cpp offload/*.cpp ninep/*.cpp c/*.cpp
  meeting/*.cpp group/*.cpp)
set(private_libraries fmt::fmt PkgConfig::yonder_isal PkgConfig::yonder_openssl Threads::Threads ${CMAKE_DL_LIBS})
if(YONDER_VERBS)
  pkg_check_modules(yonder_verbs REQUIRED IMPORTED_TARGET libibverbs librdmacm)
  file(GLOB yonder_nic_sources CONFIGURE_DEPENDS verbs/*.cpp)
  list(FILTER yonder_nic_sources EXCLUDE REGEX "/absent\\.cpp$")
  set(verbs_libraries PkgConfig::yonder_verbs)
else()
  set(yonder_nic_sources ${CMAKE_CURRENT_SOURCE_DIR}/verbs/absent.cpp)
  set(verbs_libraries)
endif()

# Only yonder_nic depends on YONDER_VERBS, so changing that recompiles nothing else.
set(objects)
foreach(part yonder_core yonder_rest yonder_nic)
  add_library(${part} OBJECT ${${part}_sources})
  list(APPEND objects $<TARGET_OBJECTS:${part}>)
  set_target_properties(${part} PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  # -O3 inlines rare paths and vectorises lists of one or two pieces, which makes small operations longer.
  target_compile_options(${part} PRIVATE $<$<CONFIG:Release>:-O2> -fno-semantic-interposition)
  target_include_directories(${part} PRIVATE ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${part} PRIVATE tl::expected ${private_libraries})
endforeach()
target_link_libraries(yonder_nic PRIVATE ${verbs_libraries})
target_link_libraries(yonder_core PRIVATE nlohmann_json::nlohmann_json)
# Optimising nlohmann-json fully takes long, and gains nothing here.
set_source_files_properties(connection/statistics/report.cpp PROPERTIES
  COMPILE_OPTIONS $<$<CONFIG:Release>:-O1> SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON)
# The reductions' loops are vectorised, and give the same bits with and without fused multiplication.
set_source_files_properties(group/kernels.cpp PROPERTIES COMPILE_OPTIONS "-fopenmp-simd;-ffp-contract=off;-fno-trapping-math"
  SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON)
# Under a sanitizer, only the core runs long enough to repay its optimising.
if(YONDER_SANITIZE)
  target_compile_options(yonder_rest PRIVATE -O0)
  target_compile_options(yonder_nic PRIVATE -O0)
endif()

add_library(yonder SHARED ${objects})
add_library(yonder_static STATIC ${objects})
# A minor release may add fields to option structs, so a program must not load it in place of its own.
set_target_properties(yonder PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
target_link_options(yonder PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(yonder PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(yonder_static PROPERTIES OUTPUT_NAME yonder)
foreach(library yonder yonder_static)
  add_library(yonder::${library} ALIAS ${library})
  target_compile_features(${library} PUBLIC cxx_std_20)
  target_include_directories(${library} PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(${library} PUBLIC tl::expected PRIVATE ${private_libraries} ${verbs_libraries})
endforeach()

# For code that is loaded into other programs, which may lack OpenSSL or bring their own. Only a key loads it.
include(../cmake/on_demand.cmake)
yonder_load_on_demand(yonder_openssl_on_demand USER yonder_static PACKAGES libssl libcrypto
  ERROR unsupported REMEDY "a key needs OpenSSL 3")
