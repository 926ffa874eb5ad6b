file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(core MODULE ${sources})
set_target_properties(core PROPERTIES PREFIX "" C_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/lua/5.1/nerv)
# Lua's own functions come from the program that loads the module.
target_include_directories(core SYSTEM PRIVATE ${LUAJIT_INCLUDE_DIRS})
target_link_libraries(core PRIVATE nerv m)
stage_lua(nerv)
