file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(core MODULE ${sources})
set_target_properties(core PROPERTIES PREFIX "" C_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/lua/5.1/nerv)
# Lua's own functions come from the program that loads the module.
target_include_directories(core SYSTEM PRIVATE ${LUAJIT_INCLUDE_DIRS})
target_link_libraries(core PRIVATE nerv m)
stage_lua(nerv)

if(NERV_SENTENCEPIECE)
  pkg_check_modules(SENTENCEPIECE IMPORTED_TARGET sentencepiece)
endif()
if(NERV_SENTENCEPIECE AND SENTENCEPIECE_FOUND)
  enable_language(CXX)
  add_library(subwords MODULE sentencepiece.cc)
  set_target_properties(subwords PROPERTIES PREFIX "" OUTPUT_NAME sentencepiece CXX_STANDARD 17
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/lua/5.1/nerv)
  target_include_directories(subwords SYSTEM PRIVATE ${LUAJIT_INCLUDE_DIRS})
  target_compile_options(subwords PRIVATE -Wall -Wextra $<$<BOOL:${NERV_WERROR}>:-Werror>)
  # The library keeps tables that it never frees.
  target_link_options(subwords PRIVATE LINKER:--as-needed LINKER:-z,nodelete)
  target_link_libraries(subwords PRIVATE PkgConfig::SENTENCEPIECE)
else()
  message(STATUS "Building without SentencePiece (subword tokens need libsentencepiece-dev)")
endif()
