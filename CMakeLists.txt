cmake_minimum_required(VERSION 3.18)
project(constrain LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CONSTRAIN_SANITIZER "" CACHE STRING "A value for -fsanitize=, such as address or thread")

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS constrain/core/*.cpp)
nanobind_add_module(_native NOMINSIZE NOSTRIP LTO ${sources})
target_include_directories(_native PRIVATE constrain/core)
if(NOT MSVC)
  target_compile_options(_native PRIVATE -Wall -Wextra)
endif()
if(CONSTRAIN_SANITIZER)
  target_compile_options(_native PRIVATE -g -O1 -fsanitize=${CONSTRAIN_SANITIZER})
  target_link_options(_native PRIVATE -fsanitize=${CONSTRAIN_SANITIZER})
endif()

install(TARGETS _native LIBRARY DESTINATION constrain/core)
install(DIRECTORY grammars DESTINATION constrain)
