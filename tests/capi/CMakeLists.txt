# The programs of this folder's specs, and the example, as a user would build them.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
include_directories(${PROJECT_SOURCE_DIR}/capi)
pkg_check_modules(SNDFILE REQUIRED IMPORTED_TARGET sndfile)

add_executable(transcribe ${PROJECT_SOURCE_DIR}/examples/embedding/transcribe.c)
set_target_properties(transcribe PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF COMPILE_OPTIONS "${c_flags};-pedantic")
target_link_libraries(transcribe PRIVATE capi PkgConfig::SNDFILE)

add_executable(host host.c)
target_link_libraries(host PRIVATE capi m Threads::Threads ${CMAKE_DL_LIBS})

if(NOT NERV_SANITIZE) # which has a malloc of its own
  add_library(own_lua MODULE own_lua.c)
endif()
