# Where each file goes. The build tree is laid out like an installed prefix, and everything in either finds the rest
# relative to itself, so the folders are fixed. The component "runtime" is what runs; "extras" is all else.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME extras)
set(CMAKE_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

# ship_module(TARGET): a private library. All lie with the C modules, in the one folder that a rock has for them.
function(ship_module target)
  set(folder lib/lua/5.1/nerv)
  set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
  set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH $ORIGIN)
  install(TARGETS ${target} DESTINATION ${folder} COMPONENT runtime)
endfunction()

# ship_files(TARGET COMPONENT FROM TO GLOB|GLOB_RECURSE PATTERN...): the files of the folder FROM that match go to
# the folder TO of the build tree and of an install. Those that begin with #! are programs.
function(ship_files target component from to glob)
  list(TRANSFORM ARGN PREPEND ${from}/ OUTPUT_VARIABLE patterns)
  file(${glob} names LIST_DIRECTORIES false CONFIGURE_DEPENDS RELATIVE ${from} ${patterns})
  set(copies)
  foreach(name ${names})
    set(copy ${PROJECT_BINARY_DIR}/${to}/${name})
    add_custom_command(OUTPUT ${copy} DEPENDS ${from}/${name} COMMENT "" VERBATIM
      COMMAND ${CMAKE_COMMAND} -E copy ${from}/${name} ${copy})
    list(APPEND copies ${copy})
    get_filename_component(folder ${to}/${name} DIRECTORY)
    file(READ ${from}/${name} start LIMIT 2)
    if(start MATCHES "^#!")
      install(PROGRAMS ${from}/${name} DESTINATION ${folder} COMPONENT ${component})
    else()
      install(FILES ${from}/${name} DESTINATION ${folder} COMPONENT ${component})
    endif()
  endforeach()
  add_custom_target(${target} ALL DEPENDS ${copies})
  set_property(GLOBAL APPEND PROPERTY shipped_copies ${copies})
endfunction()

# stage_lua(PACKAGE): the current folder's Lua files go to where `require "PACKAGE.name"` finds them.
function(stage_lua package)
  get_filename_component(folder ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  ship_files(stage_${folder} runtime ${CMAKE_CURRENT_SOURCE_DIR} share/lua/5.1/${package} GLOB_RECURSE *.lua)
endfunction()

# A copy whose source has gone could still be required from the build tree.
function(remove_stale_copies)
  file(GLOB_RECURSE stale ${PROJECT_BINARY_DIR}/share/*)
  get_property(copies GLOBAL PROPERTY shipped_copies)
  list(REMOVE_ITEM stale ${copies})
  if(stale)
    file(REMOVE ${stale})
  endif()
endfunction()
cmake_language(DEFER CALL remove_stale_copies)
