# The Python package. `pip install .` builds the target yonder_wheel and installs the component python.
#
# A wheel must run where the libraries that it was built with are missing. So it carries fmt and ISA-L, and loads
# rdma-core, OpenSSL and libpcap only when they are first called. That is all done by linking: it takes the same
# objects as any other build.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind 2.4 CONFIG REQUIRED)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(tl-expected REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(yonder_isal REQUIRED IMPORTED_TARGET libisal)
include(../cmake/on_demand.cmake)

set(package ${CMAKE_CURRENT_BINARY_DIR}/yonder)
if(YONDER_VERBS)
  yonder_load_on_demand(yonder_verbs_on_demand USER yonder_static PACKAGES libibverbs librdmacm
    ERROR no_device REMEDY "install rdma-core")
else()
  add_library(yonder_verbs_on_demand INTERFACE)
endif()

# The library's archive without its dependencies.
add_library(yonder_portable INTERFACE)
add_dependencies(yonder_portable yonder_static)
target_include_directories(yonder_portable INTERFACE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(yonder_portable INTERFACE $<TARGET_FILE:yonder_static> yonder_verbs_on_demand
  yonder_openssl_on_demand fmt::fmt tl::expected PkgConfig::yonder_isal Threads::Threads ${CMAKE_DL_LIBS})

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(yonder_python NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN yonder ${sources})
set_target_properties(yonder_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package}
  INSTALL_RPATH $ORIGIN/lib UNITY_BUILD ${YONDER_UNITY} UNITY_BUILD_BATCH_SIZE 0)
target_compile_definitions(yonder_python PRIVATE YONDER_VERSION="${PROJECT_VERSION}")
target_compile_options(yonder_python PRIVATE
  $<$<CONFIG:Release>:-O2> $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
target_link_libraries(yonder_python PRIVATE yonder_portable)
# A RUNPATH would hide the interpreter's RPATH, and so load an older libstdc++ than conda's PyTorch needs.
target_link_options(yonder_python PRIVATE LINKER:--exclude-libs,ALL LINKER:--disable-new-dtags)

add_custom_target(yonder_wheel DEPENDS yonder_python)
set(wheel COMPONENT python EXCLUDE_FROM_ALL)
install(TARGETS yonder_python DESTINATION yonder ${wheel})

if(YONDER_TOOLS)
  yonder_load_on_demand(yonder_pcap_on_demand USER yonder_commands PACKAGES libpcap
    ERROR unsupported REMEDY "install libpcap")
  add_executable(yonder_wheel_cli ../src/cli/main.cpp)
  add_dependencies(yonder_wheel_cli yonder_commands)
  set_target_properties(yonder_wheel_cli PROPERTIES
    OUTPUT_NAME yonder RUNTIME_OUTPUT_DIRECTORY ${package}/bin INSTALL_RPATH $ORIGIN/../lib)
  target_link_libraries(yonder_wheel_cli PRIVATE $<TARGET_FILE:yonder_commands> yonder_pcap_on_demand yonder_portable)
  add_dependencies(yonder_wheel yonder_wheel_cli)
  install(TARGETS yonder_wheel_cli DESTINATION yonder/bin ${wheel})
endif()

# `yonder run` preloads this, into a program that needs rdma-core anyway.
if(TARGET yonder_dropin)
  add_library(yonder_wheel_dropin MODULE $<TARGET_OBJECTS:yonder_dropin>)
  set_target_properties(yonder_wheel_dropin PROPERTIES LINKER_LANGUAGE CXX OUTPUT_NAME yonder-dropin
    SUFFIX .so.${PROJECT_VERSION_MAJOR} LIBRARY_OUTPUT_DIRECTORY ${package}/lib INSTALL_RPATH $ORIGIN)
  target_link_libraries(yonder_wheel_dropin PRIVATE $<TARGET_PROPERTY:yonder_dropin,LINK_LIBRARIES>)
  target_link_options(yonder_wheel_dropin PRIVATE $<TARGET_PROPERTY:yonder_dropin,LINK_OPTIONS>
    LINKER:--disable-new-dtags)
  add_dependencies(yonder_wheel yonder_wheel_dropin)
  install(TARGETS yonder_wheel_dropin DESTINATION yonder/lib ${wheel})
endif()

# carry(FILE DEBIAN_PACKAGE): a shared library goes into the wheel, with its licence if the system has that.
function(carry file debian_package)
  if(NOT file MATCHES "\\.so")
    return()
  endif()
  yonder_soname_of(${file} soname)
  file(REAL_PATH ${file} file)
  install(FILES ${file} RENAME ${soname} DESTINATION yonder/lib ${wheel})
  install(FILES /usr/share/doc/${debian_package}/copyright RENAME ${soname}.copyright
    DESTINATION yonder/lib OPTIONAL ${wheel})
endfunction()
get_target_property(fmt_file fmt::fmt LOCATION)
carry(${fmt_file} libfmt-dev)
carry(${yonder_isal_LINK_LIBRARIES} libisal-dev)
