# A user's project. The test copies it out of the checkout, beside the README's example.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

option(STATIC "Link the static library" OFF)
add_executable(hello hello.cpp)
if(STATIC)
  find_package(yonder 0.1 REQUIRED COMPONENTS static)
  target_link_libraries(hello PRIVATE yonder::yonder_static)
else()
  find_package(yonder 0.1 REQUIRED)
  target_link_libraries(hello PRIVATE yonder::yonder)
endif()
