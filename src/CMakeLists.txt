find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(tl-expected REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(yonder_isal REQUIRED IMPORTED_TARGET libisal)

file(GLOB_RECURSE yonder_core_sources CONFIGURE_DEPENDS base/*.cpp device/*.cpp soft/*.cpp connection/*.cpp)
file(GLOB_RECURSE yonder_rest_sources CONFIGURE_DEPENDS rdma/*.cpp manager/*.cpp offload/*.cpp ninep/*.cpp)
set(private_libraries fmt::fmt PkgConfig::yonder_isal Threads::Threads ${CMAKE_DL_LIBS})
if(YONDER_VERBS)
  pkg_check_modules(yonder_verbs REQUIRED IMPORTED_TARGET libibverbs librdmacm)
  file(GLOB verbs_sources CONFIGURE_DEPENDS verbs/*.cpp)
  list(FILTER verbs_sources EXCLUDE REGEX "/absent\\.cpp$")
  list(APPEND yonder_rest_sources ${verbs_sources})
  list(APPEND private_libraries PkgConfig::yonder_verbs)
else()
  list(APPEND yonder_rest_sources ${CMAKE_CURRENT_SOURCE_DIR}/verbs/absent.cpp)
endif()

foreach(part yonder_core yonder_rest)
  add_library(${part} OBJECT ${${part}_sources})
  set_target_properties(${part} PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  # -O3 inlines rare paths and vectorises lists of one or two pieces, which makes small operations longer.
  target_compile_options(${part} PRIVATE $<$<CONFIG:Release>:-O2> -fno-semantic-interposition)
  target_include_directories(${part} PRIVATE ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${part} PRIVATE tl::expected ${private_libraries})
endforeach()
# Under a sanitizer, only the core runs long enough to repay its optimising.
if(YONDER_SANITIZE)
  target_compile_options(yonder_rest PRIVATE -O0)
endif()

add_library(yonder SHARED $<TARGET_OBJECTS:yonder_core> $<TARGET_OBJECTS:yonder_rest>)
add_library(yonder_static STATIC $<TARGET_OBJECTS:yonder_core> $<TARGET_OBJECTS:yonder_rest>)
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
  target_link_libraries(${library} PUBLIC tl::expected PRIVATE ${private_libraries})
endforeach()
