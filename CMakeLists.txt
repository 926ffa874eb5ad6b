cmake_minimum_required(VERSION 3.22)
project(nerv VERSION 0.1.0 LANGUAGES C DESCRIPTION "Lua-scriptable toolkit for training speech models")

option(NERV_CUDA "Build the CUDA plug-in if nvcc is found" ON)
option(NERV_SENTENCEPIECE "Build the module for subword tokens if its library is found" ON)
option(NERV_WERROR "Treat warnings as errors" OFF)
set(NERV_SANITIZE "" CACHE STRING "Sanitizers for host code, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(packaging/layout.cmake)

include_directories(${PROJECT_SOURCE_DIR})
add_compile_definitions(_GNU_SOURCE NERV_VERSION="${PROJECT_VERSION}")
set(c_flags -Wall -Wextra -Wshadow -Wmissing-prototypes -fno-math-errno -fno-trapping-math -fno-semantic-interposition)
if(NERV_WERROR)
  list(APPEND c_flags -Werror)
endif()
if(NERV_SANITIZE)
  list(APPEND c_flags -g -fsanitize=${NERV_SANITIZE} -fno-sanitize-recover=all)
  add_link_options($<$<LINK_LANGUAGE:C>:-fsanitize=${NERV_SANITIZE}>)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C>:${c_flags}>")

find_package(PkgConfig REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS C)
pkg_check_modules(LUAJIT REQUIRED IMPORTED_TARGET luajit)

# libnerv-core is all the C that knows no Lua; matrix/ and speech/ add their sources to it.
add_library(nerv SHARED)
set_target_properties(nerv PROPERTIES OUTPUT_NAME nerv-core)
target_link_libraries(nerv PRIVATE OpenMP::OpenMP_C m ${CMAKE_DL_LIBS})
# Closing a Lua state unloads its modules, which must not take OpenMP away from under its idle threads.
target_link_options(nerv PRIVATE LINKER:-z,nodelete)
ship_module(nerv)

add_subdirectory(matrix)
add_subdirectory(speech)
add_subdirectory(lua)
add_subdirectory(nn)
add_subdirectory(htk_io)
add_subdirectory(cli)
add_subdirectory(tests/fuzz)
add_subdirectory(packaging)
