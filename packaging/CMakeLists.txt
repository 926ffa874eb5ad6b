# What is installed besides the code.
# The folders inside a recipe's are data and runs, from trying it in place.
ship_files(stage_examples runtime ${PROJECT_SOURCE_DIR}/examples share/nerv/examples GLOB * */*)
install(FILES ../README.md ../CHANGELOG.md ../LICENSE DESTINATION share/nerv COMPONENT runtime)
install(DIRECTORY ../docs DESTINATION share/nerv COMPONENT runtime)

install(FILES completion/nerv.bash DESTINATION share/bash-completion/completions RENAME nerv)
install(FILES completion/_nerv DESTINATION share/zsh/site-functions)
install(FILES completion/nerv.fish DESTINATION share/fish/vendor_completions.d)

if(NOT CMAKE_CROSSCOMPILING)
  set(man_page ${CMAKE_CURRENT_BINARY_DIR}/nerv.1)
  # It is removed first, since an install under sudo may have left it to root.
  install(CODE "file(REMOVE \"${man_page}\")
    execute_process(COMMAND \"$<TARGET_FILE:cli>\" \"${CMAKE_CURRENT_SOURCE_DIR}/man.lua\"
      OUTPUT_FILE \"${man_page}\" COMMAND_ERROR_IS_FATAL ANY)")
  install(FILES ${man_page} DESTINATION share/man/man1)
endif()

include(deb.cmake)
