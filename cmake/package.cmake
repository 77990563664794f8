# One Debian package with the command, the libraries and the headers. scripts/package makes it.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The yonder maintainers")
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/package)
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "One program runs unchanged on an RDMA NIC, between processes on one host,
and over any TCP link as standard iWARP. This package has the yonder command,
the libraries and their headers.")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
# What the headers include, and what pkg-config and the static library ask for.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libexpected-dev, libfmt-dev, libisal-dev, libssl-dev")
if(YONDER_VERBS)
  string(APPEND CPACK_DEBIAN_PACKAGE_DEPENDS ", libibverbs-dev, librdmacm-dev")
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ibverbs-providers)
endif()
include(CPack)
