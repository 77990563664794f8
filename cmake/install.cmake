include(CMakePackageConfigHelpers)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/yonder)

# Each library has its own file of targets, so that users of the shared one need none of its private dependencies.
foreach(library yonder yonder_static)
  install(TARGETS ${library} EXPORT ${library}-targets)
  install(EXPORT ${library}-targets NAMESPACE yonder:: DESTINATION ${package_directory})
endforeach()
# No public header needs these two, which serve the library's own upper parts.
install(DIRECTORY include/yonder TYPE INCLUDE REGEX "detail/(counting|loop)\\.hpp$" EXCLUDE)
install(FILES LICENSE TYPE DOC)
if(YONDER_TOOLS)
  install(TARGETS yonder_cli)
endif()

configure_package_config_file(cmake/yonder-config.cmake.in yonder-config.cmake
  INSTALL_DESTINATION ${package_directory})
write_basic_package_version_file(yonder-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/yonder-config.cmake ${PROJECT_BINARY_DIR}/yonder-config-version.cmake
  DESTINATION ${package_directory})

cmake_path(RELATIVE_PATH CMAKE_INSTALL_PREFIX BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
  OUTPUT_VARIABLE prefix_from_pc_file)
set(pc_requirements "fmt libisal libssl libcrypto")
if(YONDER_VERBS)
  string(APPEND pc_requirements " libibverbs librdmacm")
endif()
configure_file(cmake/yonder.pc.in yonder.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/yonder.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(PROJECT_IS_TOP_LEVEL)
  include(cmake/package.cmake)
endif()
