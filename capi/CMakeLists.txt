# libnerv, the public library. It opens the others at run time, for the reasons in runtime.c.
add_library(capi SHARED recognizer.c runtime.c)
set_target_properties(capi PROPERTIES OUTPUT_NAME nerv VERSION ${PROJECT_VERSION} SOVERSION 0 C_VISIBILITY_PRESET hidden)
target_include_directories(capi SYSTEM PRIVATE ${LUAJIT_INCLUDE_DIRS})
target_link_libraries(capi PRIVATE m Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(capi PRIVATE LINKER:-z,nodelete)
add_dependencies(capi core)

# The Lua half reads its structs from the header.
ship_files(stage_capi runtime ${CMAKE_CURRENT_SOURCE_DIR} share/lua/5.1/nerv/capi GLOB *.lua nerv.h)

install(TARGETS capi DESTINATION lib)
ship_files(stage_header extras ${CMAKE_CURRENT_SOURCE_DIR} include GLOB nerv.h)

# What pkg-config and find_package read. Both files find the prefix from their own place.
include(CMakePackageConfigHelpers)
set(pkgconfig lib/pkgconfig)
set(package lib/cmake/nerv)
configure_file(nerv.pc.in ${PROJECT_BINARY_DIR}/${pkgconfig}/nerv.pc @ONLY)
configure_file(nerv-config.cmake.in ${PROJECT_BINARY_DIR}/${package}/nerv-config.cmake @ONLY)
write_basic_package_version_file(${PROJECT_BINARY_DIR}/${package}/nerv-config-version.cmake
  COMPATIBILITY SameMajorVersion)
install(DIRECTORY ${PROJECT_BINARY_DIR}/${pkgconfig}/ DESTINATION ${pkgconfig})
install(DIRECTORY ${PROJECT_BINARY_DIR}/${package}/ DESTINATION ${package})
