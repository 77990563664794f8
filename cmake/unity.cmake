# Compiles the sources of each of a target's folders as one unit. Most compile time goes to templates that they all
# use, so a first build is several times faster. Private names must then differ within a folder.
function(yonder_unify_folders target)
  get_target_property(sources ${target} SOURCES)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    string(REPLACE "${PROJECT_SOURCE_DIR}/src/" "" folder "${folder}")
    string(MAKE_C_IDENTIFIER "${folder}" group)
    set_source_files_properties(${source} TARGET_DIRECTORY ${target} PROPERTIES UNITY_GROUP "${group}")
  endforeach()
  target_precompile_headers(${target} PRIVATE <algorithm> <any> <atomic> <chrono> <coroutine> <functional> <list> <map>
    <memory> <mutex> <optional> <span> <stop_token> <string> <thread> <unordered_map> <variant> <vector>
    <fmt/core.h> <tl/expected.hpp>)
  # GCC takes each included source for a header.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
endfunction()

yonder_unify_folders(yonder_core)
yonder_unify_folders(yonder_rest)
yonder_unify_folders(yonder_nic)
if(YONDER_TOOLS)
  yonder_unify_folders(yonder_commands)
endif()
