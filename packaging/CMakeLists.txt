# What is installed besides the code.
ship_files(stage_examples runtime ${PROJECT_SOURCE_DIR}/examples share/nerv/examples *)

set(doc share/doc/nerv)
install(FILES ../README.md ../CHANGELOG.md ../LICENSE DESTINATION ${doc})
install(DIRECTORY ../docs DESTINATION ${doc})
# The manual links to ../examples.
file(CREATE_LINK ../../nerv/examples ${CMAKE_CURRENT_BINARY_DIR}/examples SYMBOLIC)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/examples DESTINATION ${doc})
