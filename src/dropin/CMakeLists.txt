# The library that `yonder run` preloads. It has a copy of yonder inside, of which it exports nothing.
find_package(fmt REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(yonder_verbs REQUIRED libibverbs librdmacm)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(yonder_dropin SHARED ${sources})
set_target_properties(yonder_dropin PROPERTIES
  OUTPUT_NAME yonder-dropin VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
  VISIBILITY_INLINES_HIDDEN ON UNITY_BUILD ${YONDER_UNITY} UNITY_BUILD_BATCH_SIZE 0
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_compile_options(yonder_dropin PRIVATE $<$<CONFIG:Release>:-O2> -fno-semantic-interposition
  $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
# These define calls of the C library, which its headers must not rename or define, and which a sanitizer may make
# before it is ready.
set_source_files_properties(system/files.cpp system/folders.cpp system/loader.cpp PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_OPTIONS "-fno-sanitize=all;-Wp,-U_FORTIFY_SOURCE,-U_FILE_OFFSET_BITS,-U_TIME_BITS")
target_compile_definitions(yonder_dropin PRIVATE YONDER_VERSION="${PROJECT_VERSION}")
target_include_directories(yonder_dropin PRIVATE ${PROJECT_SOURCE_DIR}/src ${yonder_verbs_INCLUDE_DIRS})
# The program may bring another OpenSSL, which a preloaded one would displace.
target_link_libraries(yonder_dropin PRIVATE yonder::yonder_static yonder_openssl_on_demand fmt::fmt ${CMAKE_DL_LIBS})
target_link_options(yonder_dropin PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--exclude-libs,ALL LINKER:--as-needed)
install(TARGETS yonder_dropin LIBRARY NAMELINK_SKIP)

# The command looks for it from its own folder, as installed and as built.
add_dependencies(yonder_cli yonder_dropin)
file(RELATIVE_PATH installed ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_source_files_properties(../cli/run/library.cpp TARGET_DIRECTORY yonder_commands PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON COMPILE_DEFINITIONS
  "YONDER_DROPIN=\"libyonder-dropin.so.${PROJECT_VERSION_MAJOR}\";YONDER_LIBRARY_FOLDER=\"${installed}\"")
