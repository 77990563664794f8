# cmake -S examples/plugin -B build-plugin -DCMAKE_PREFIX_PATH=WHERE_YONDER_IS_INSTALLED
cmake_minimum_required(VERSION 3.18)
project(table LANGUAGES C)

# A plugin needs this one header, and no library.
find_path(YONDER_INCLUDE_DIR yonder/offload/plugin.h REQUIRED)

add_library(table MODULE table.c)
target_include_directories(table PRIVATE ${YONDER_INCLUDE_DIR})
set_target_properties(table PROPERTIES PREFIX "" C_STANDARD 99 C_EXTENSIONS OFF C_VISIBILITY_PRESET hidden)
