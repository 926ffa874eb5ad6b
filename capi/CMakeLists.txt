find_package(Threads REQUIRED)

# libnerv, the public library. It opens the others at run time, for the reasons in runtime.c.
add_library(capi SHARED recognizer.c runtime.c)
set_target_properties(capi PROPERTIES OUTPUT_NAME nerv VERSION ${PROJECT_VERSION} SOVERSION 0 C_VISIBILITY_PRESET hidden)
target_include_directories(capi SYSTEM PRIVATE ${LUAJIT_INCLUDE_DIRS})
target_link_libraries(capi PRIVATE m Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(capi PRIVATE LINKER:--no-undefined LINKER:-z,nodelete)
add_dependencies(capi core)

# The Lua half reads its structs from the header.
ship_files(stage_capi runtime ${CMAKE_CURRENT_SOURCE_DIR} share/lua/5.1/nerv/capi *.lua nerv.h)
