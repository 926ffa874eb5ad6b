add_executable(cli main.c)
set_target_properties(cli PROPERTIES OUTPUT_NAME nerv)
target_link_libraries(cli PRIVATE PkgConfig::LUAJIT)
stage_lua(nerv/cli)
