# What is installed besides the code.
# The folders inside a recipe's are data and runs, from trying it in place.
ship_files(stage_examples runtime ${PROJECT_SOURCE_DIR}/examples share/nerv/examples GLOB * */*)
install(FILES ../README.md ../CHANGELOG.md ../LICENSE DESTINATION share/nerv COMPONENT runtime)
install(DIRECTORY ../docs DESTINATION share/nerv COMPONENT runtime)

set(completion ${CMAKE_CURRENT_SOURCE_DIR}/completion)
ship_files(stage_bash extras ${completion} share/bash-completion/completions GLOB nerv.bash)
ship_files(stage_zsh extras ${completion} share/zsh/site-functions GLOB _nerv)
ship_files(stage_fish extras ${completion} share/fish/vendor_completions.d GLOB nerv.fish)

if(NOT CMAKE_CROSSCOMPILING)
  set(man_page ${CMAKE_CURRENT_BINARY_DIR}/nerv.1)
  # It is removed first, since an install under sudo may have left it to root.
  install(CODE "file(REMOVE \"${man_page}\")
    execute_process(COMMAND \"$<TARGET_FILE:cli>\" \"${CMAKE_CURRENT_SOURCE_DIR}/man.lua\"
      OUTPUT_FILE \"${man_page}\" COMMAND_ERROR_IS_FATAL ANY)")
  install(FILES ${man_page} DESTINATION share/man/man1)
endif()

include(deb.cmake)
